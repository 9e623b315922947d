#include "kernel.h"

#include <stdlib.h>
#include <string.h>

/* A float attribute has only 32 bits, so the scales come as the bits of a double. */
const char *const kernel_attributes[] = {
    "collective: int",
    "names: string",
    "process_set: int",
    "reduction: int",
    "root: int",
    "wire_dtype: int",
    "prescale: int",
    "postscale: int",
    "skips_zero_rows: list(int) = []",
    "error_feedback: int = 0",
    NULL,
};

static int read_int(tf_construction *construction, const char *name, tf_status *status)
{
    int32_t value = 0;

    if (!tf_failed(status))
        tf.OpKernelConstruction_GetAttrInt32(construction, name, &value, status);
    return value;
}

static double read_double(tf_construction *construction, const char *name, tf_status *status)
{
    int64_t bits = 0;
    double value;

    if (!tf_failed(status))
        tf.OpKernelConstruction_GetAttrInt64(construction, name, &bits, status);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The attribute has the places of those tensors. */
static void read_skips_zero_rows(kernel *self, tf_construction *from, tf_status *status)
{
    int32_t count = 0;
    int32_t bytes;

    if (!tf_failed(status))
        tf.OpKernelConstruction_GetAttrSize(from, "skips_zero_rows", &count, &bytes, status);
    if (count <= 0)
        return;

    int32_t *places = calloc((size_t)count, sizeof *places);
    if (places == NULL)
        tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
    else
        tf.OpKernelConstruction_GetAttrInt32List(from, "skips_zero_rows", places, count, status);
    for (int32_t i = 0; places != NULL && i < count && !tf_failed(status); i++) {
        if ((size_t)places[i] < self->count)
            self->skips_zero_rows[places[i]] = true;
        else
            tf.SetStatus(status, TF_INVALID_ARGUMENT,
                         "roundel: skips_zero_rows has a place that no tensor has");
    }
    free(places);
}

static kernel *read_kernel(tf_construction *from, roundel_memory memory, tf_status *status)
{
    int32_t list_size;
    int32_t bytes = 0;

    tf.OpKernelConstruction_GetAttrSize(from, "names", &list_size, &bytes, status);
    if (tf_failed(status))
        return NULL;

    /* There cannot be more tensors than bytes in their names. */
    kernel *self =
        calloc(1, sizeof *self + ((size_t)bytes + 1) * (1 + sizeof(atomic_bool) + sizeof(bool)));
    if (self == NULL) {
        tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
        return NULL;
    }
    tf.OpKernelConstruction_GetAttrString(from, "names", self->names, (size_t)bytes, status);
    self->input_is_shared = (atomic_bool *)(self->names + bytes + 1);
    self->skips_zero_rows = (bool *)(self->input_is_shared + bytes + 1);
    for (int32_t i = 0; i <= bytes; i++)
        self->count += self->names[i] == '\0';

    self->op = (roundel_op){.struct_size = sizeof self->op, .memory = memory, .blocking = 1};
    self->op.collective = read_int(from, "collective", status);
    self->op.process_set = read_int(from, "process_set", status);
    self->op.reduction = read_int(from, "reduction", status);
    self->op.root = read_int(from, "root", status);
    self->op.wire_dtype = read_int(from, "wire_dtype", status);
    self->op.error_feedback = read_int(from, "error_feedback", status);
    self->op.prescale = read_double(from, "prescale", status);
    self->op.postscale = read_double(from, "postscale", status);
    read_skips_zero_rows(self, from, status);
    return self;
}

static kernel *create(tf_construction *construction, roundel_memory memory)
{
    tf_status *status = tf.NewStatus();
    kernel *self = read_kernel(construction, memory, status);

    if (tf_failed(status))
        tf.OpKernelConstruction_Failure(construction, status);
    tf.DeleteStatus(status);
    return self;
}

void *kernel_for_cpu(tf_construction *construction)
{
    return create(construction, ROUNDEL_MEMORY_HOST);
}

void *kernel_for_gpu(tf_construction *construction)
{
    return create(construction, ROUNDEL_MEMORY_CUDA);
}
