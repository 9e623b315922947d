/* Memory for large results, kept from one step for the next. TensorFlow's allocator for the CPU
 * gives it back to the system at once, and touching fresh pages takes longer than the reduction
 * itself. */
#ifndef TENSORFLOW_OUTPUT_POOL_H
#define TENSORFLOW_OUTPUT_POOL_H

#include "tf.h"

/* Sets an output to a tensor that returns its memory here. NULL, with no status, if it is better
 * left to TensorFlow or there is no memory. Any thread. */
tf_tensor *output_pool_make_output(tf_context *context, int index, const int64_t *shape,
                                   int dimensions, size_t bytes, tf_status *status);

#endif
