/* A fence is an event that makes the device's stream wait for a caller's own work. The pool keeps
 * the events for reuse. Any thread may make and release fences. */
#ifndef CUDA_FENCES_H
#define CUDA_FENCES_H

#include <pthread.h>

#include "device.h"

typedef struct fence_pool {
    const cuda_device *device;
    pthread_mutex_t mutex;
    roundel_fence *spare;
} fence_pool;

void fence_pool_init(fence_pool *self, const cuda_device *device);
void fence_pool_free(fence_pool *self);

/* Borrows `event`, or if that is NULL records one on `stream`. A failure leaves no fence. */
roundel_status fence_create(fence_pool *self, void *stream, void *event, roundel_fence **out,
                            roundel_fault *fault);
void fence_release(fence_pool *self, roundel_fence *fence);

/* Makes the device current on the worker for good, and its stream wait for the task's fences. */
roundel_status fences_wait(const cuda_device *device, const roundel_task *task,
                           roundel_fault *fault);

#endif
