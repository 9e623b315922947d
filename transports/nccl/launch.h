/* Puts a task's kernels and NCCL calls on the stream, without waiting for the device. The launcher
 * owns the plan and the device's scratch memory. */
#ifndef NCCL_LAUNCH_H
#define NCCL_LAUNCH_H

#include "plan.h"
#include "watchdog.h"

typedef struct launcher {
    const cuda_device *device;
    worker *worker;
    watchdog *watchdog;
    in_flight *in_flight;

    plan plan;
    char *scratch;
    /* Any thread may read it. */
    _Atomic size_t scratch_bytes;
} launcher;

void launcher_init(launcher *self, const cuda_device *device, worker *worker, watchdog *watchdog,
                   in_flight *in_flight);

/* This runs on the worker as it stops. It frees the scratch in stream order. */
void launcher_free(launcher *self);

/* This runs on the worker. On success the task is in flight. After a failure it must not be
 * touched, and part of its work may be on the stream. */
roundel_status launcher_launch(launcher *self, const roundel_task *task, ncclComm_t team,
                               roundel_fault *fault);

#endif
