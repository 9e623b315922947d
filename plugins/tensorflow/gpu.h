/* What TensorFlow calls a GPU: whether it is CUDA's, and what an operation on it needs. */
#ifndef TENSORFLOW_GPU_H
#define TENSORFLOW_GPU_H

#include "fault.h"
#include "tf.h"

/* Whether Roundel can take tensors in the GPUs' own memory. It does not start the driver, since a
 * program may still be going to set CUDA_VISIBLE_DEVICES. */
bool gpu_memory_is_usable(void);

/* Gives `op` the device, the compute stream and the workspace of a kernel that is starting. */
void gpu_describe(tf_context *context, roundel_op *op, tf_status *status);

#endif
