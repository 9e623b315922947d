/* Shape inference. */
#ifndef TENSORFLOW_SHAPES_H
#define TENSORFLOW_SHAPES_H

#include "tf.h"

/* Each output is shaped as its input is. */
tf_infer infer_same;
/* Likewise, but for its number of rows. */
tf_infer infer_rows;
/* The first output is as infer_rows() has it, and the second is a vector. */
tf_infer infer_rows_and_list;
tf_infer infer_scalar;
tf_infer infer_vector;
tf_infer infer_two_vectors;
tf_infer infer_three_vectors;

#endif
