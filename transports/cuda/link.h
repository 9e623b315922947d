/* The link to one device, with the entries that the tables of the cuda and nccl modules share. The
 * nccl module's link starts with this one. Whatever may block happens on the worker. */
#ifndef CUDA_LINK_H
#define CUDA_LINK_H

#include "copies.h"
#include "fences.h"

struct roundel_link {
    cuda_device device;
    fence_pool fences;
    copier copier;
    worker worker;
    /* ROUNDEL_TIMEOUT. */
    double timeout;
};

/* The worker runs `between_jobs` between jobs, and `check` on the link while a copy waits. Either
 * may be NULL. A failure leaves nothing to close. */
roundel_status cuda_link_open(roundel_link *link, const roundel_link_config *config,
                              worker_idle_task *between_jobs, stream_check *check,
                              roundel_card *card, roundel_fault *fault);

/* The worker must have stopped. The link's own memory stays the caller's. */
void cuda_link_close(roundel_link *link);

/* Gives the worker that long, and then waits for what is on the stream. */
void cuda_link_halt(roundel_link *link, double grace_seconds);

/* The rest are the entries of the same names in roundel_transport and roundel_device. */
size_t cuda_link_footprint(const roundel_link *link);
int cuda_link_arm(roundel_link *link);
void cuda_link_disarm(roundel_link *link);
roundel_status cuda_link_check(roundel_link *link, const void *data, roundel_fault *fault);
roundel_status cuda_link_fence(roundel_link *link, void *stream, void *event, roundel_fence **out,
                               roundel_fault *fault);
void cuda_link_unfence(roundel_link *link, roundel_fence *fence);
int cuda_link_pin(roundel_link *link, roundel_piece *memory, roundel_fault *fault);
int cuda_link_download(roundel_link *link, const roundel_task *task, roundel_fault *fault);
int cuda_link_upload(roundel_link *link, const roundel_task *task, roundel_fault *fault);

#endif
