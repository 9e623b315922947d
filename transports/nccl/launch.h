/* Puts a task's kernels and NCCL calls on the stream, without waiting for the device. */
#ifndef TRANSPORTS_NCCL_LAUNCH_H
#define TRANSPORTS_NCCL_LAUNCH_H

#include "plan.h"
#include "watchdog.h"
#include "workspace.h"

typedef struct launcher {
    const cuda_device *device;
    worker *worker;
    watchdog *watchdog;
    in_flight *in_flight;

    packer packer;
    plan plan;
    workspace workspace;
} launcher;

/* The device is open. A failure leaves nothing to free. */
roundel_status launcher_init(launcher *self, const cuda_device *device, worker *worker,
                             watchdog *watchdog, in_flight *in_flight, roundel_fault *fault);

/* This runs on the worker as it stops. */
void launcher_free(launcher *self);

/* This runs on the worker. On success the task is in flight. After a failure it must not be
 * touched, and part of its work may be on the stream. */
roundel_status launcher_launch(launcher *self, const roundel_task *task, ncclComm_t team,
                               roundel_fault *fault);

#endif
