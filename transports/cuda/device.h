/* One GPU, and the stream on which all of a group's work for it runs. */
#ifndef TRANSPORTS_CUDA_DEVICE_H
#define TRANSPORTS_CUDA_DEVICE_H

#include "cuda_driver.h"

/* Nothing here changes while the device is open, so any thread may read it. */
typedef struct cuda_device {
    int ordinal;
    int handle;
    /* The primary one, which the CUDA runtime and the frameworks use too. */
    CUcontext context;
    CUstream stream;
} cuda_device;

/* This is the transport's probe(). */
roundel_status cuda_probe(roundel_fault *fault);

/* Returns how long to sleep between polls of something that began at `since`. */
double cuda_poll_interval(double since);

/* Writes the device's identity to `card`. cuda_device_close() is safe after a failure too. */
roundel_status cuda_device_open(cuda_device *self, int ordinal, roundel_card *card,
                                roundel_fault *fault);
void cuda_device_close(cuda_device *self);

/* What a thread had before it entered. */
typedef struct cuda_scope {
    bool has_entered;
    unsigned capture_mode;
} cuda_scope;

/* Makes the device current on a thread that is not ours. cuda_device_leave() follows either way,
 * and leaves a thread that had no device without one. */
roundel_status cuda_device_enter(const cuda_device *self, cuda_scope *scope, roundel_fault *fault);
void cuda_device_leave(cuda_scope *scope);

/* Makes it current on the worker, for good. */
roundel_status cuda_device_bind(const cuda_device *self, roundel_fault *fault);

/* Waits up to that long for the stream to run empty. Any thread. */
void cuda_device_drain(const cuda_device *self, double seconds);

/* Fails unless this device can use the memory at `data`. */
roundel_status cuda_device_check_buffer(const cuda_device *self, const void *data,
                                        roundel_fault *fault);

#endif
