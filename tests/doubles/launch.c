/* Kernels that a program brings. */
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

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

static void load(void *contents, const void *argument)
{
    const struct iovec *place = argument;

    memcpy(place->iov_base, contents, place->iov_len);
}

void double_load(void *stream, void *memory, size_t bytes, void *out)
{
    double_launch(stream, load, memory, bytes, &(struct iovec){out, bytes}, sizeof(struct iovec));
    mark_await(stream_add(stream_named(stream, __func__), NULL, NULL));
}

typedef struct masked_bytes {
    size_t count;
    /* The values, and then the mask. */
    char bytes[];
} masked_bytes;

static void store(void *contents, const void *argument)
{
    const masked_bytes *given = argument;

    for (size_t i = 0; i < given->count; i++) {
        if (given->bytes[given->count + i] != 0)
            ((char *)contents)[i] = given->bytes[i];
    }
}

void double_store(void *stream, void *memory, size_t bytes, const void *values, const void *mask)
{
    size_t size = sizeof(masked_bytes) + 2 * bytes;
    masked_bytes *given = zeroed(size);

    given->count = bytes;
    memcpy(given->bytes, values, bytes);
    memcpy(given->bytes + bytes, mask, bytes);
    double_launch(stream, store, memory, bytes, given, size);
    free(given);
}
