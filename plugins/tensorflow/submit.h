/* Submits a kernel's operations, and does their work on TensorFlow's thread where that is quicker.
 *
 * Within one host a transfer is all work for the processor. If the coordinator thread does it,
 * TensorFlow first computes every other gradient. By their update, each has left the cache, and
 * together they have grown the heap by pages that are given back and touched anew at every step.
 * If the kernel waits, a gradient is reduced, applied and freed before the next is made.
 *
 * The wait is short, because another rank may run the ops in another order. */
#ifndef TENSORFLOW_SUBMIT_H
#define TENSORFLOW_SUBMIT_H

#include <stdatomic.h>

#include "tf.h"

/* What a kernel has learnt of waiting. It starts as zeros. */
typedef struct wait_backoff {
    /* In runs: how many go without waiting now, and how many will after the next timeout. */
    atomic_int remaining;
    atomic_int next;
} wait_backoff;

/* As roundel_submit_grouped() on the shared group, for operations with callbacks, whose inputs have
 * `bytes` in all. `backoff` has to outlive the call, even if the callbacks run first. Any thread.
 */
roundel_status submit_for_kernel(const roundel_op *ops, int count, size_t bytes,
                                 wait_backoff *backoff);

#endif
