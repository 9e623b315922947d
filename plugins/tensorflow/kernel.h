/* A node of a graph, which runs the same collective on its inputs at every step. */
#ifndef TENSORFLOW_KERNEL_H
#define TENSORFLOW_KERNEL_H

#include <stdatomic.h>

#include "submit.h"
#include "tf.h"

typedef struct kernel {
    /* What its tensors share. */
    roundel_op op;
    wait_backoff backoff;
    /* For each tensor: something else had its input in an earlier run. */
    atomic_bool *input_is_shared;
    /* For each tensor too. */
    bool *skips_zero_rows;
    /* One name for each tensor, each ending in a zero byte. */
    size_t count;
    char names[];
} kernel;

/* The attributes of every collective op, ending in NULL. */
extern const char *const kernel_attributes[];

void *kernel_for_cpu(tf_construction *construction);
void *kernel_for_gpu(tf_construction *construction);

#endif
