/* The op that tells a graph where its rank stands when it runs, and not when it was traced. */
#ifndef TENSORFLOW_PLACE_H
#define TENSORFLOW_PLACE_H

#include "tf.h"

/* From a process set's id to [rank, local_rank, local_size, set_rank, set_size]. */
tf_compute compute_place;

#endif
