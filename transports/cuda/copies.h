/* Copies between the device and ordinary host memory, through two pinned buffers in turn,
 * unless the host's side is the pool. The device never sees any other host memory, so a copy that
 * is given up cannot write to it later. */
#ifndef CUDA_COPIES_H
#define CUDA_COPIES_H

#include "device.h"
#include "worker.h"

/* Pinned memory, and an event after the last copy that used it. */
typedef struct bounce_buffer {
    char *memory;
    CUevent used;
} bounce_buffer;

/* Checks on whatever else is on the stream, while a copy waits. A failure ends the wait. */
typedef roundel_status stream_check(void *user, roundel_fault *fault);

typedef struct copier {
    const cuda_device *device;
    worker *worker;
    stream_check *check;
    void *check_user;
    /* There are two, so that the host fills one while the device empties the other. */
    bounce_buffer buffers[2];
    /* What copier_pin() has given out. */
    bounce_buffer pool;
    size_t pool_bytes;
    /* Any thread may read it. */
    _Atomic size_t pinned_bytes;
} copier;

/* `check` may be NULL. The buffers are allocated at the first copy. */
void copier_init(copier *self, const cuda_device *device, worker *worker, stream_check *check,
                 void *check_user);
void copier_free(copier *self);

/* This runs on the worker, once. */
roundel_status copier_pin(copier *self, roundel_piece *memory, roundel_fault *fault);

/* These run on the worker, and return once the task's outputs hold its inputs. */
roundel_status copier_download(copier *self, const roundel_task *task, roundel_fault *fault);
roundel_status copier_upload(copier *self, const roundel_task *task, roundel_fault *fault);

#endif
