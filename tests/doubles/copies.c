/* Copies and fills. */
#include <string.h>

#include "runtime.h"

typedef struct copy {
    void *to;
    /* Without one, it fills with `value`. */
    const void *from;
    int value;
    size_t bytes;
    int device;
    const char *call;
} copy;

static char *reach_any(const copy *self, const void *pointer)
{
    if (space_of(pointer) == SPACE_PAGEABLE)
        return (char *)pointer;
    return reach(pointer, self->bytes, self->device, self->call);
}

static void run_copy(void *argument)
{
    const copy *self = argument;
    char *to = reach_any(self, self->to);

    if (self->from == NULL) {
        memset(to, self->value, self->bytes);
        return;
    }

    const char *from = reach_any(self, self->from);
    REQUIRE(to + self->bytes <= from || from + self->bytes <= to, "%s copies onto its source",
            self->call);
    memcpy(to, from, self->bytes);
}

static void check_kind(const void *to, const void *from, enum cudaMemcpyKind kind)
{
    static const enum cudaMemcpyKind kinds[2][2] = {
        {cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
        {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};

    REQUIRE(to != NULL && from != NULL, "a copy was given NULL");
    REQUIRE(kind == cudaMemcpyDefault ||
                kind == kinds[space_of(from) == SPACE_DEVICE][space_of(to) == SPACE_DEVICE],
            "a copy's kind does not fit its pointers");
}

/* With pageable memory, CUDA may wait for the stream. */
static cudaError_t copy_later(copy wanted, cudaStream_t stream)
{
    queue *target = stream_named(stream, wanted.call);

    if (wanted.bytes == 0)
        return cudaSuccess;

    copy *self = zeroed(sizeof *self);
    *self = wanted;
    self->device = stream_device(target);

    mark end = stream_add(target, run_copy, self);
    if (space_of(wanted.to) == SPACE_PAGEABLE ||
        (wanted.from != NULL && space_of(wanted.from) == SPACE_PAGEABLE)) {
        counter_add(DOUBLE_HOST_WAITS, 1);
        mark_await(end);
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    if (count > 0) {
        check_kind(dst, src, kind);
        counter_add(DOUBLE_COPIES, 1);
    }
    return copy_later((copy){.to = dst, .from = src, .bytes = count, .call = __func__}, stream);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    if (count == 0)
        return cudaSuccess;
    /* CUDA does not wait for this kind. */
    if (space_of(dst) == SPACE_DEVICE && space_of(src) == SPACE_DEVICE)
        return cudaMemcpyAsync(dst, src, count, kind, NULL);

    check_kind(dst, src, kind);
    stream_drain(stream_named(NULL, __func__));
    run_copy(&(copy){dst, src, .bytes = count, .device = ANY_DEVICE, .call = __func__});
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return copy_later((copy){.to = devPtr, .value = value, .bytes = count, .call = __func__},
                      stream);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return cudaMemsetAsync(devPtr, value, count, NULL);
}
