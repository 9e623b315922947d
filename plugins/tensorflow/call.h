/* One run of a kernel, from its inputs to the callback of its last tensor. */
#ifndef TENSORFLOW_CALL_H
#define TENSORFLOW_CALL_H

#include "tf.h"

/* Submits the node's tensors and returns. `done` is called when all have completed. */
void call_start(void *kernel, tf_context *context, void *done);

#endif
