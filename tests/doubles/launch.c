/* Kernels that a program brings. */
#include <string.h>

#include "runtime.h"

typedef struct user_kernel {
    double_kernel *run;
    void *memory;
    size_t bytes;
    int device;
    max_align_t argument[];
} user_kernel;

static void run_user_kernel(void *argument)
{
    const user_kernel *self = argument;

    self->run(reach(self->memory, self->bytes, self->device, "a kernel"), self->argument);
}

void double_launch(void *stream, double_kernel *run, void *memory, size_t bytes,
                   const void *argument, size_t argument_bytes)
{
    user_kernel *self = zeroed(sizeof *self + argument_bytes);

    *self = (user_kernel){run, memory, bytes, current_device()};
    memcpy(self->argument, argument, argument_bytes);
    stream_add(stream_named(stream, __func__), run_user_kernel, self);
}
