/* One GPU, and the stream on which all of Roundel's work for it runs. */
#ifndef CUDA_DEVICE_H
#define CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "fault.h"

/* Neither field changes while the device is open, so any thread may read them. */
typedef struct cuda_device {
    int ordinal;
    cudaStream_t stream;
} cuda_device;

roundel_status cuda_check(cudaError_t code, const char *function, roundel_fault *fault);
#define CUDA(fault, function, ...) cuda_check(function(__VA_ARGS__), #function, fault)

/* This is the transport's probe(). */
roundel_status cuda_probe(roundel_fault *fault);

/* Returns how long to sleep between polls of something that began at `since`. */
double cuda_poll_interval(double since);

/* Writes the device's identity to `card`. cuda_device_close() is safe after a failure too. */
roundel_status cuda_device_open(cuda_device *self, int ordinal, roundel_card *card,
                                roundel_fault *fault);
void cuda_device_close(cuda_device *self);

/* Makes the device current on a thread that is not ours. cuda_device_leave() follows either way. */
roundel_status cuda_device_enter(const cuda_device *self, int *previous, roundel_fault *fault);
void cuda_device_leave(const cuda_device *self, int previous);

/* Fails unless this device can use the memory at `data`. */
roundel_status cuda_device_check_buffer(const cuda_device *self, const void *data,
                                        roundel_fault *fault);

#endif
