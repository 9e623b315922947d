/* One device: its stream, fences, and copies to and from the host. That is all of the cuda module,
 * and the nccl module adds collectives. Whatever may block happens on the worker. */
#ifndef CUDA_LINK_H
#define CUDA_LINK_H

#include <cuda_runtime_api.h>

#include "array.h"
#include "worker.h"

struct roundel_fence {
    roundel_fence *next;
    cudaEvent_t event;
    bool is_borrowed;
};

/* Pinned memory, and an event after the last copy that used it. */
typedef struct bounce {
    char *memory;
    cudaEvent_t used;
} bounce;

enum {
    BOUNCE_BYTES = 2 << 20
};

struct roundel_link {
    int device;
    double timeout;
    double start_timeout;
    cudaStream_t stream;
    worker worker;

    pthread_mutex_t mutex;
    roundel_fence *spare_fences;

    /* The worker's. There are two, so that the host fills one while the device empties the other.
     */
    bounce bounces[2];
    _Atomic size_t footprint;
    /* Looks after whatever else is on the stream, during a wait. May be NULL. */
    roundel_status (*watch)(roundel_link *link, roundel_fault *fault);
    struct nccl *nccl;
};

roundel_status cuda_check(cudaError_t code, const char *function, roundel_fault *fault);
#define CUDA(fault, function, ...) cuda_check(function(__VA_ARGS__), #function, fault)

/* port.c */
roundel_status cuda_probe(roundel_fault *fault);
/* Takes a zeroed link with any additions in place. A failure frees it, but not those. */
roundel_status cuda_start(roundel_link *link, const roundel_link_config *config,
                          worker_chore *chore, roundel_card *card, roundel_fault *fault);
/* After the worker has stopped. */
void cuda_free(roundel_link *link);
size_t cuda_footprint(const roundel_link *link);
int cuda_arm(roundel_link *link);
void cuda_disarm(roundel_link *link);

/* Makes the link's device current for a while, on a thread that is not ours. */
roundel_status cuda_visit(const roundel_link *link, int *home, roundel_fault *fault);
void cuda_return(const roundel_link *link, int home);

/* fences.c */
roundel_status cuda_check_buffer(roundel_link *link, const void *data, roundel_fault *fault);
roundel_status cuda_fence(roundel_link *link, void *stream, void *event, roundel_fence **out,
                          roundel_fault *fault);
void cuda_unfence(roundel_link *link, roundel_fence *fence);
/* On the worker: makes the device current, and the stream wait for the task's fences. */
roundel_status cuda_begin(roundel_link *link, const roundel_task *task, roundel_fault *fault);

/* copies.c */
int cuda_download(roundel_link *link, const roundel_task *task, roundel_fault *fault);
int cuda_upload(roundel_link *link, const roundel_task *task, roundel_fault *fault);

/* ranges.c */
uint64_t cuda_begin_range(const char *name);
void cuda_end_range(uint64_t range);

/* How long to sleep between polls of something that began at `since`. */
double cuda_pause(double since);

#endif
