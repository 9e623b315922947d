/* The module for a machine without NCCL. Its tensors all go through host memory. */
#include <stdlib.h>

#include "link.h"
#include "nvtx.h"

static const double grace_seconds = 0.5;

static roundel_status cuda_open(const roundel_link_config *config, roundel_card *card,
                                roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = calloc(1, sizeof *link);

    if (link == NULL)
        return fail_no_memory(fault);
    if (cuda_link_open(link, config, NULL, NULL, card, fault) != ROUNDEL_OK) {
        free(link);
        return fault->status;
    }
    *out = link;
    return ROUNDEL_OK;
}

static void cuda_close(roundel_link *link)
{
    if (!worker_stop(&link->worker, NULL, grace_seconds))
        return;
    cuda_link_close(link);
    free(link);
}

static void cuda_halt(roundel_link *link)
{
    cuda_link_halt(link, grace_seconds);
}

static const roundel_device device = {
    .struct_size = sizeof device,
    .check = cuda_link_check,
    .fence = cuda_link_fence,
    .unfence = cuda_link_unfence,
    .download = cuda_link_download,
    .upload = cuda_link_upload,
    .begin_range = nvtx_begin_range,
    .end_range = nvtx_end_range,
    .pin = cuda_link_pin,
};

const roundel_transport roundel_module = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "cuda",
    .device = &device,
    .probe = cuda_probe,
    .open = cuda_open,
    .close = cuda_close,
    .footprint = cuda_link_footprint,
    .halt = cuda_halt,
    .arm = cuda_link_arm,
    .disarm = cuda_link_disarm,
};
