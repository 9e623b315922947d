/* This rank's GPU, for --device cuda. */
#ifndef CLI_BENCH_GPU_H
#define CLI_BENCH_GPU_H

#include "fault.h"
#include "gpu_calls.h"

typedef struct gpu {
    const gpu_calls *calls;
    int ordinal;
    gpu_name name;
} gpu;

/* There is nothing to close. */
roundel_status gpu_open(gpu *out, int local_rank, roundel_fault *fault);

roundel_status gpu_allocate(const gpu *self, size_t bytes, char **out, roundel_fault *fault);
void gpu_release(const gpu *self, void *memory);
roundel_status gpu_copy(const gpu *self, void *to, const void *from, size_t bytes,
                        roundel_fault *fault);

#endif
