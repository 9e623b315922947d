/* What the benchmark needs of CUDA. It comes from a module, so that the program starts without. */
#ifndef CLI_BENCH_GPU_CALLS_H
#define CLI_BENCH_GPU_CALLS_H

#include <roundel/roundel.h>

typedef struct gpu_name {
    char string[256];
} gpu_name;

/* Those that return a string give NULL, or CUDA's error message. */
typedef struct gpu_calls {
    size_t struct_size;
    /* Makes one device the calling thread's. Ranks share them if there are too few. */
    const char *(*choose_name)(int local_rank, int *ordinal, gpu_name *name);
    const char *(*allocate)(void **out, size_t bytes);
    void (*release)(void *memory);
    /* Copies in either direction. The bytes have arrived when it returns. */
    const char *(*copy)(void *to, const void *from, size_t bytes);
} gpu_calls;

ROUNDEL_API extern const gpu_calls roundel_gpu_calls;

#endif
