/* Named ranges for NVIDIA's profilers. These are roundel_device's begin_range() and end_range(). */
#ifndef CUDA_NVTX_H
#define CUDA_NVTX_H

#include <stdint.h>

uint64_t nvtx_begin_range(const char *name);
void nvtx_end_range(uint64_t range);

#endif
