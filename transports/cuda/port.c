/* Opening and closing a device. */
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "link.h"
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

roundel_status cuda_visit(const roundel_link *link, int *home, roundel_fault *fault)
{
    *home = link->device;
    if (CUDA(fault, cudaGetDevice, home) != ROUNDEL_OK)
        return fault->status;
    return *home == link->device ? ROUNDEL_OK : CUDA(fault, cudaSetDevice, link->device);
}

/* A thread that has never chosen is on device 0, and choosing that would give it a context there,
 * with hundreds of megabytes. The core's own thread is such a one, and can stay where it is. */
void cuda_return(const roundel_link *link, int home)
{
    char name[16] = "";

    if (home == link->device)
        return;
    (void)pthread_getname_np(pthread_self(), name, sizeof name);
    if (strcmp(name, "roundel") != 0)
        (void)cudaSetDevice(home);
}

double cuda_pause(double since)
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
static roundel_status make_stream(roundel_link *link, roundel_fault *fault)
{
    int lowest;
    int highest;
    int home;
    roundel_status status = cuda_visit(link, &home, fault);

    if (status == ROUNDEL_OK)
        status = CUDA(fault, cudaDeviceGetStreamPriorityRange, &lowest, &highest);
    if (status == ROUNDEL_OK)
        status = CUDA(fault, cudaStreamCreateWithPriority, &link->stream, cudaStreamNonBlocking,
                      highest);
    cuda_return(link, home);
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

roundel_status cuda_start(roundel_link *link, const roundel_link_config *config,
                          worker_chore *chore, roundel_card *card, roundel_fault *fault)
{
    link->device = config->device;
    link->timeout = config->timeout;
    link->start_timeout = config->start_timeout;
    link->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;

    if (check_ordinal(link->device, fault) == ROUNDEL_OK &&
        write_card(link->device, card, fault) == ROUNDEL_OK &&
        make_stream(link, fault) == ROUNDEL_OK &&
        worker_start(&link->worker, link, chore, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    cuda_free(link);
    return fault->status;
}

void cuda_free(roundel_link *link)
{
    while (link->spare_fences != NULL) {
        roundel_fence *spare = link->spare_fences;

        link->spare_fences = spare->next;
        (void)cudaEventDestroy(spare->event);
        free(spare);
    }
    for (bounce *each = link->bounces; each < link->bounces + COUNT_OF(link->bounces); each++) {
        /* Freeing it waits for the stream, which after a failure may never move again. */
        if (each->memory != NULL &&
            (each->used == NULL || cudaEventQuery(each->used) == cudaSuccess))
            (void)cudaFreeHost(each->memory);
        if (each->used != NULL)
            (void)cudaEventDestroy(each->used);
    }
    if (link->stream != NULL)
        (void)cudaStreamDestroy(link->stream);
    free(link);
}

size_t cuda_footprint(const roundel_link *link)
{
    return link->footprint;
}

int cuda_arm(roundel_link *link)
{
    return worker_arm(&link->worker);
}

void cuda_disarm(roundel_link *link)
{
    worker_disarm(&link->worker);
}
