#include "gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"
#include "glue.h"

/* A pluggable device's streams are of a type that only it knows. One whose streams are CUDA's says
 * so with a global symbol of this name, as the tests' does. */
#define STREAMS_ARE_CUDA "roundel_pluggable_streams_are_cuda"

/* TensorFlow keeps a device's compute stream until the process ends, and this lasts as long. The
 * ops use only the shared group, so no two groups have the workspace at once. */
typedef struct gpu {
    struct gpu *next;
    void *stream;
    int ordinal;
    tf_tensor *workspace;
} gpu;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static gpu *known;

static bool has_cuda_module(void)
{
    char folder[ROUNDEL_OPTION_BYTES];
    char path[sizeof folder + sizeof "/cuda.so"];

    if (roundel_read_option("ROUNDEL_MODULES", NULL, folder) != ROUNDEL_OK || folder[0] == '\0')
        return BUILT_WITH_CUDA_MODULE;
    (void)snprintf(path, sizeof path, "%s/cuda.so", folder);
    return access(path, F_OK) == 0;
}

static bool pluggable_streams_are_cuda(void)
{
    return dlsym(RTLD_DEFAULT, STREAMS_ARE_CUDA) != NULL;
}

bool gpu_memory_is_usable(void)
{
    return has_cuda_module() &&
           (tf_gpu_is_pluggable() ? pluggable_streams_are_cuda() : tf_has_cuda_devices());
}

/* TF_GetStream() serves only pluggable devices, and fails for TensorFlow's own. */
static void *find_stream(tf_context *context, tf_status *status)
{
    void *stream = tf.GetStream(context, status);

    if (tf_failed(status)) {
        tf.SetStatus(status, TF_OK, "");
        return tf_cuda_stream(context);
    }
    if (!pluggable_streams_are_cuda())
        tf.SetStatus(status, TF_FAILED_PRECONDITION,
                     "roundel: this GPU's plugin was loaded after roundel.tensorflow was "
                     "imported; load it first");
    return stream;
}

/* Earlier kernels may still be using the workspace's memory, but every operation follows them. */
static gpu *add_gpu(tf_context *context, void *stream, tf_status *status)
{
    const int64_t bytes = ROUNDEL_WORKSPACE_BYTES;
    tf_allocator_attributes on_device = {offsetof(tf_allocator_attributes, on_host) + 1, false};
    tf_tensor *workspace = tf.AllocateTemp(context, TF_UINT8, &bytes, 1, &on_device, status);

    if (tf_failed(status))
        return NULL;

    gpu *self = malloc(sizeof *self);
    roundel_fault fault = {ROUNDEL_ERROR_NO_MEMORY, "out of memory"};
    int ordinal;
    if (self != NULL &&
        gpu_find_ordinal(tf.TensorData(workspace), &ordinal, &fault) == ROUNDEL_OK) {
        *self = (gpu){known, stream, ordinal, workspace};
        known = self;
        return self;
    }

    char message[sizeof fault.message + sizeof "roundel: "];
    (void)snprintf(message, sizeof message, "roundel: %s", fault.message);
    tf_fail(status, code_from(fault.status), message);
    tf.DeleteTensor(workspace);
    free(self);
    return NULL;
}

/* Completion is not stream-ordered, since all kernels share the one compute stream, and the rest of
 * the backward pass would wait behind each gradient. Nor is the allocator ordered: it hands out
 * memory as soon as the last kernel to use it is on that stream. */
void gpu_describe(tf_context *context, roundel_op *op, tf_status *status)
{
    void *stream = find_stream(context, status);

    if (tf_failed(status))
        return;

    pthread_mutex_lock(&mutex);
    gpu *self = known;
    while (self != NULL && self->stream != stream)
        self = self->next;
    if (self == NULL)
        self = add_gpu(context, stream, status);
    pthread_mutex_unlock(&mutex);

    if (self != NULL) {
        op->device = self->ordinal;
        op->stream = stream;
        op->workspace = tf.TensorData(self->workspace);
    }
}
