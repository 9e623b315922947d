/* The ops through which a graph reaches drift.h. */
#ifndef TENSORFLOW_DRIFT_KERNELS_H
#define TENSORFLOW_DRIFT_KERNELS_H

#include "tf.h"

/* Its input is a check's key. */
tf_compute compute_turn;

/* Its inputs are a drift_header and the values, and its attribute is the labels. */
tf_create create_comparing_kernel;
tf_compute_async compare_replicas;

#endif
