#include "link.h"

roundel_status cuda_link_open(roundel_link *link, int ordinal, worker_idle_task *between_jobs,
                              stream_check *check, roundel_card *card, roundel_fault *fault)
{
    fence_pool_init(&link->fences, &link->device);
    copier_init(&link->copier, &link->device, &link->worker, check, link);
    if (cuda_device_open(&link->device, ordinal, card, fault) == ROUNDEL_OK &&
        worker_start(&link->worker, link, between_jobs, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    cuda_link_close(link);
    return fault->status;
}

void cuda_link_close(roundel_link *link)
{
    fence_pool_free(&link->fences);
    copier_free(&link->copier);
    cuda_device_close(&link->device);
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
