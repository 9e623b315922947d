/* Trials on a CUDA device. Each one's seed and rank choose its stream, whether it follows that or
 * an event, and how it completes. */
#ifndef TESTS_ON_DEVICE_H
#define TESTS_ON_DEVICE_H

#include <cuda_runtime_api.h>

#include "trial.h"

#define EXPECT_CUDA(call) expect_cuda(__FILE__, __LINE__, call)

void expect_cuda(const char *file, int line, cudaError_t error);

/* Makes this rank's device current, and returns it: the local rank, modulo the devices. */
int device_choose(const job *job);

/* Replaces the choices for a trial that is prepared and `withheld`. Its input arrives on `stream`,
 * and with `by_event` the operation is given another. */
void device_set_ordering(trial *self, cudaStream_t stream, bool by_event, bool stream_ordered);

#endif
