#include "link.h"

roundel_status cuda_link_open(roundel_link *link, const roundel_link_config *config,
                              worker_idle_task *between_jobs, stream_check *check,
                              roundel_card *card, roundel_fault *fault)
{
    link->timeout = config->timeout;
    fence_pool_init(&link->fences, &link->device);
    copier_init(&link->copier, &link->device, &link->worker, check, link);
    if (cuda_device_open(&link->device, config->device, card, fault) == ROUNDEL_OK &&
        worker_start(&link->worker, link, between_jobs, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    cuda_link_close(link);
    return fault->status;
}

void cuda_link_close(roundel_link *link)
{
    cuda_scope scope = {0};
    roundel_fault ignored;

    if (link->device.context != NULL)
        (void)cuda_device_enter(&link->device, &scope, &ignored);
    fence_pool_free(&link->fences);
    copier_free(&link->copier);
    cuda_device_leave(&scope);
    cuda_device_close(&link->device);
}

/* What is on the stream still touches the tensors when it runs, and it may be waiting for much of
 * the caller's own work first. */
void cuda_link_halt(roundel_link *link, double grace_seconds)
{
    worker_halt(&link->worker, grace_seconds);
    cuda_device_drain(&link->device, link->timeout);
}

size_t cuda_link_footprint(const roundel_link *link)
{
    return link->copier.pinned_bytes;
}

int cuda_link_arm(roundel_link *link)
{
    return worker_arm(&link->worker);
}

void cuda_link_disarm(roundel_link *link)
{
    worker_disarm(&link->worker);
}

roundel_status cuda_link_check(roundel_link *link, const void *data, roundel_fault *fault)
{
    return cuda_device_check_buffer(&link->device, data, fault);
}

roundel_status cuda_link_fence(roundel_link *link, void *stream, void *event, roundel_fence **out,
                               roundel_fault *fault)
{
    return fence_create(&link->fences, stream, event, out, fault);
}

void cuda_link_unfence(roundel_link *link, roundel_fence *fence)
{
    fence_release(&link->fences, fence);
}

static roundel_status pin_on_worker(roundel_link *link, void *memory, roundel_fault *fault)
{
    return copier_pin(&link->copier, memory, fault);
}

int cuda_link_pin(roundel_link *link, roundel_piece *memory, roundel_fault *fault)
{
    return worker_do(&link->worker, pin_on_worker, memory, fault);
}

static roundel_status download_on_worker(roundel_link *link, void *task, roundel_fault *fault)
{
    return copier_download(&link->copier, task, fault);
}

int cuda_link_download(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, download_on_worker, task, fault);
}

static roundel_status upload_on_worker(roundel_link *link, void *task, roundel_fault *fault)
{
    return copier_upload(&link->copier, task, fault);
}

int cuda_link_upload(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, upload_on_worker, task, fault);
}
