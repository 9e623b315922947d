#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "macros.h"

enum {
    UUID_BYTES = 16
};

roundel_status cuda_probe(roundel_fault *fault)
{
    int devices = 0;
    int version = 0;

    if (cuda_driver_load(fault) != ROUNDEL_OK ||
        CUDA(fault, cuDeviceGetCount, &devices) != ROUNDEL_OK ||
        CUDA(fault, cuDriverGetVersion, &version) != ROUNDEL_OK)
        return fault->status;
    fault_set(fault, ROUNDEL_OK, "a driver for CUDA %d.%d, devices %d", version / 1000,
              version % 1000 / 10, devices);
    return ROUNDEL_OK;
}

/* In the default mode, a query from this thread would spoil a graph that another is capturing. */
static unsigned relax_capture_mode(void)
{
    unsigned mode = DRIVER_STREAM_CAPTURE_MODE_RELAXED;

    (void)cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

roundel_status cuda_device_enter(const cuda_device *self, cuda_scope *scope, roundel_fault *fault)
{
    scope->has_entered = CUDA(fault, cuCtxPushCurrent, self->context) == ROUNDEL_OK;
    if (!scope->has_entered)
        return fault->status;
    scope->capture_mode = relax_capture_mode();
    return ROUNDEL_OK;
}

void cuda_device_leave(cuda_scope *scope)
{
    CUcontext left;

    if (!scope->has_entered)
        return;
    (void)cuda.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    (void)cuda.cuCtxPopCurrent(&left);
}

roundel_status cuda_device_bind(const cuda_device *self, roundel_fault *fault)
{
    (void)relax_capture_mode();
    return CUDA(fault, cuCtxSetCurrent, self->context);
}

double cuda_poll_interval(double since)
{
    double share = (clock_now() - since) / 32;

    return MIN(5e-6 + share, 5e-3);
}

void cuda_device_drain(const cuda_device *self, double seconds)
{
    double since = clock_now();
    roundel_fault ignored;
    cuda_scope scope;

    if (cuda_device_enter(self, &scope, &ignored) == ROUNDEL_OK) {
        while (cuda.cuStreamQuery(self->stream) == DRIVER_ERROR_NOT_READY &&
               clock_now() < since + seconds)
            clock_sleep(cuda_poll_interval(since));
    }
    cuda_device_leave(&scope);
}

/* To NCCL, ranks with different NCCL_HOSTID are on different machines, and may share a device. */
static roundel_status write_card(const cuda_device *self, roundel_card *card, roundel_fault *fault)
{
    const char *host = getenv("NCCL_HOSTID");

    if (host != NULL)
        memcpy(card->bytes + UUID_BYTES, host, strnlen(host, sizeof card->bytes - UUID_BYTES));
    return CUDA(fault, cuDeviceGetUuid, (struct CUuuid_st *)card->bytes, self->handle);
}

/* At the highest priority, a collective's blocks get in between those of the backward pass. */
static roundel_status make_stream(cuda_device *self, roundel_fault *fault)
{
    int lowest;
    int highest;
    cuda_scope scope;
    roundel_status status = cuda_device_enter(self, &scope, fault);

    if (status == ROUNDEL_OK)
        status = CUDA(fault, cuCtxGetStreamPriorityRange, &lowest, &highest);
    if (status == ROUNDEL_OK)
        status = CUDA(fault, cuStreamCreateWithPriority, &self->stream, DRIVER_STREAM_NON_BLOCKING,
                      highest);
    cuda_device_leave(&scope);
    return status;
}

static roundel_status check_ordinal(int device, roundel_fault *fault)
{
    int devices = 0;

    if (CUDA(fault, cuDeviceGetCount, &devices) != ROUNDEL_OK)
        return fault->status;
    if (device < 0 || device >= devices)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "device is %d, but this process sees devices 0 to %d", device, devices - 1);
    return ROUNDEL_OK;
}

roundel_status cuda_device_open(cuda_device *self, int ordinal, roundel_card *card,
                                roundel_fault *fault)
{
    *self = (cuda_device){.ordinal = ordinal};
    if (check_ordinal(ordinal, fault) != ROUNDEL_OK ||
        CUDA(fault, cuDeviceGet, &self->handle, ordinal) != ROUNDEL_OK ||
        write_card(self, card, fault) != ROUNDEL_OK ||
        CUDA(fault, cuDevicePrimaryCtxRetain, &self->context, self->handle) != ROUNDEL_OK)
        return fault->status;
    return make_stream(self, fault);
}

void cuda_device_close(cuda_device *self)
{
    if (self->stream != NULL)
        (void)cuda.cuStreamDestroy(self->stream);
    if (self->context != NULL)
        (void)cuda.cuDevicePrimaryCtxRelease(self->handle);
}

/* This call needs no context, and gives zeros for memory that CUDA does not know. */
roundel_status cuda_device_check_buffer(const cuda_device *self, const void *data,
                                        roundel_fault *fault)
{
    unsigned questions[] = {DRIVER_POINTER_ATTRIBUTE_MEMORY_TYPE,
                            DRIVER_POINTER_ATTRIBUTE_IS_MANAGED,
                            DRIVER_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned is_managed = 0;
    int ordinal = 0;
    void *answers[] = {&type, &is_managed, &ordinal};

    if (CUDA(fault, cuPointerGetAttributes, COUNT_OF(questions), questions, answers,
             cuda_address(data)) != ROUNDEL_OK)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is unknown to CUDA: %s", fault->message);
    if (is_managed)
        return ROUNDEL_OK;
    if (type != DRIVER_MEMORYTYPE_DEVICE)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is in host memory, but memory is cuda");
    if (ordinal != self->ordinal)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is on device %d, but device is %d", ordinal,
                    self->ordinal);
    return ROUNDEL_OK;
}
