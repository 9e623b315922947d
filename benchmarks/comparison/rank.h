/* A rank in C that takes its orders from the comparison. serving.py has the protocol. */
#ifndef COMPARISON_RANK_H
#define COMPARISON_RANK_H

#include <stddef.h>

typedef enum collective {
    ALLREDUCE,
    BROADCAST,
    ALLGATHER,
    REDUCE_SCATTER,
    ALLTOALL,
    /* Only arithmetic, which the library has no part in. */
    COMPUTE
} collective;

typedef enum dtype {
    FLOAT32,
    FLOAT16,
    BFLOAT16
} dtype;

typedef struct tensor {
    char name[32];
    /* Of the larger of the two. An all-reduce and a broadcast work in place. */
    size_t count;
    char *input;
    char *output;
} tensor;

typedef struct work {
    collective collective;
    dtype dtype;
    size_t tensor_count;
    tensor *tensors;
} work;

/* One way to do the work. A library numbers its variants as it likes. */
typedef void performance(const work *work, int variant);

/* Returns when the comparison is over. */
void serve(int rank, int size, performance *perform);

#endif
