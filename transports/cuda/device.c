#include "device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "macros.h"

roundel_status cuda_check(cudaError_t code, const char *function, roundel_fault *fault)
{
    if (code == cudaSuccess)
        return ROUNDEL_OK;
    /* Otherwise the thread's next check for errors would find it again. */
    (void)cudaGetLastError();
    return fail(fault,
                code == cudaErrorMemoryAllocation ? ROUNDEL_ERROR_NO_MEMORY : ROUNDEL_ERROR_SYSTEM,
                "%s failed: %s", function, cudaGetErrorString(code));
}

roundel_status cuda_probe(roundel_fault *fault)
{
    int devices = 0;
    int version = 0;

    if (CUDA(fault, cudaGetDeviceCount, &devices) != ROUNDEL_OK ||
        CUDA(fault, cudaRuntimeGetVersion, &version) != ROUNDEL_OK)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "no usable GPU: %s", fault->message);
    fault_set(fault, ROUNDEL_OK, "CUDA %d.%d, devices %d", version / 1000, version % 1000 / 10,
              devices);
    return ROUNDEL_OK;
}

roundel_status cuda_device_enter(const cuda_device *self, int *previous, roundel_fault *fault)
{
    *previous = self->ordinal;
    if (CUDA(fault, cudaGetDevice, previous) != ROUNDEL_OK)
        return fault->status;
    return *previous == self->ordinal ? ROUNDEL_OK : CUDA(fault, cudaSetDevice, self->ordinal);
}

/* A thread that has never chosen is on device 0, and choosing that would give it a context there,
 * with hundreds of megabytes. The core's own thread is such a one, and can stay where it is. */
void cuda_device_leave(const cuda_device *self, int previous)
{
    char name[16] = "";

    if (previous == self->ordinal)
        return;
    (void)pthread_getname_np(pthread_self(), name, sizeof name);
    if (strcmp(name, "roundel") != 0)
        (void)cudaSetDevice(previous);
}

double cuda_poll_interval(double since)
{
    double share = (clock_now() - since) / 32;

    return MIN(5e-6 + share, 5e-3);
}

/* To NCCL, ranks with different NCCL_HOSTID are on different machines, and may share a device. */
static roundel_status write_card(int device, roundel_card *card, roundel_fault *fault)
{
    const char *host = getenv("NCCL_HOSTID");
    struct cudaDeviceProp properties;

    if (CUDA(fault, cudaGetDeviceProperties, &properties, device) != ROUNDEL_OK)
        return fault->status;
    memcpy(card->bytes, &properties.uuid, sizeof properties.uuid);
    if (host != NULL)
        memcpy(card->bytes + sizeof properties.uuid, host,
               strnlen(host, sizeof card->bytes - sizeof properties.uuid));
    return ROUNDEL_OK;
}

/* At the highest priority, a collective's blocks get in between those of the backward pass. */
static roundel_status make_stream(cuda_device *self, roundel_fault *fault)
{
    int lowest;
    int highest;
    int previous;
    roundel_status status = cuda_device_enter(self, &previous, fault);

    if (status == ROUNDEL_OK)
        status = CUDA(fault, cudaDeviceGetStreamPriorityRange, &lowest, &highest);
    if (status == ROUNDEL_OK)
        status = CUDA(fault, cudaStreamCreateWithPriority, &self->stream, cudaStreamNonBlocking,
                      highest);
    cuda_device_leave(self, previous);
    return status;
}

static roundel_status check_ordinal(int device, roundel_fault *fault)
{
    int devices = 0;

    if (CUDA(fault, cudaGetDeviceCount, &devices) != ROUNDEL_OK)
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
        write_card(ordinal, card, fault) != ROUNDEL_OK)
        return fault->status;
    return make_stream(self, fault);
}

void cuda_device_close(cuda_device *self)
{
    if (self->stream != NULL)
        (void)cudaStreamDestroy(self->stream);
}

roundel_status cuda_device_check_buffer(const cuda_device *self, const void *data,
                                        roundel_fault *fault)
{
    struct cudaPointerAttributes found;

    if (CUDA(fault, cudaPointerGetAttributes, &found, data) != ROUNDEL_OK)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is unknown to CUDA: %s", fault->message);
    if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is in host memory, but memory is cuda");
    if (found.type == cudaMemoryTypeDevice && found.device != self->ordinal)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is on device %d, but device is %d", found.device,
                    self->ordinal);
    return ROUNDEL_OK;
}
