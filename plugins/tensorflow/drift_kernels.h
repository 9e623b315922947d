/* The ops through which a graph reaches drift.h. */
#ifndef TENSORFLOW_DRIFT_KERNELS_H
#define TENSORFLOW_DRIFT_KERNELS_H

#include "tf.h"

/* Its input is a check's key. */
tf_compute compute_turn;

/* Its inputs are a drift_header and the values, and its attribute is the labels. Its output is a
 * message, which is empty if the replicas are alike. */
tf_create create_comparing_kernel;
tf_compute_async compare_replicas;

/* Fails with that message, if there is one. A failure cancels the step, so this is an op of its own
 * that can follow the gradients. Other ranks would otherwise wait for those not yet sent. */
tf_compute report_drift;

#endif
