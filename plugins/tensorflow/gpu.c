#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

enum {
    EVENT_WITHOUT_TIMING = 2
};

/* The CUDA driver's functions, which give 0 on success. TensorFlow has loaded it already. */
static struct {
    int (*get_context)(void **context);
    int (*get_device)(int *device);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*synchronize)(void);
    int (*create_event)(void **event, unsigned flags);
    int (*destroy_event)(void *event);
    /* May be NULL. */
    int (*record_context)(void *context, void *event);
    bool is_complete;
} driver;

static void find_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

#define FIND(field, symbol) ((*(void **)&driver.field = dlsym(library, symbol)) != NULL)
    driver.is_complete =
        library != NULL && FIND(get_context, "cuCtxGetCurrent") &&
        FIND(get_device, "cuCtxGetDevice") && FIND(push_context, "cuCtxPushCurrent_v2") &&
        FIND(pop_context, "cuCtxPopCurrent_v2") && FIND(synchronize, "cuCtxSynchronize") &&
        FIND(create_event, "cuEventCreate") && FIND(destroy_event, "cuEventDestroy_v2");
    if (driver.is_complete)
        (void)FIND(record_context, "cuCtxRecordEvent");
#undef FIND
}

static int adopt_current_device(gpu_event *self)
{
    int code = driver.get_context(&self->context);

    if (code == 0)
        code = driver.get_device(&self->device);
    if (code == 0 && driver.record_context != NULL)
        code = driver.create_event(&self->event, EVENT_WITHOUT_TIMING);
    return code;
}

static int wait_for_device(void *context)
{
    int code = driver.push_context(context);

    if (code != 0)
        return code;
    code = driver.synchronize();
    (void)driver.pop_context(&context);
    return code;
}

const char *gpu_event_record(gpu_event *self)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local char message[128];

    pthread_once(&once, find_driver);
    if (!driver.is_complete)
        return "roundel: a kernel ran on a GPU, but this process has no CUDA driver";

    int code = self->context == NULL ? adopt_current_device(self) : 0;
    if (code == 0)
        code = self->event != NULL ? driver.record_context(self->context, self->event)
                                   : wait_for_device(self->context);
    if (code == 0)
        return NULL;
    (void)snprintf(message, sizeof message,
                   "roundel: cannot follow the GPU's work: the CUDA driver gave error %d", code);
    return message;
}

void gpu_event_free(gpu_event *self)
{
    if (self->event != NULL)
        (void)driver.destroy_event(self->event);
}
