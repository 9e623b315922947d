/* The ops for sharded tables. Their second input is the table's [rows, members], and their third
 * its name. */
#ifndef TENSORFLOW_TABLES_H
#define TENSORFLOW_TABLES_H

#include "tf.h"

/* From ids to requests, positions and splits, as route_ids() in plugin.h. */
tf_compute compute_route;
/* From requests to rows and positions, as merge_requests() there. */
tf_compute compute_merge;

#endif
