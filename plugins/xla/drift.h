/* Compares a sample of each rank's weights, for a graph or for XLA, where Python cannot.
 *
 * Each framework's _drift.py takes the sample: SAMPLE_WIDTH sums from each of SAMPLED_VARIABLES
 * variables, which ones depending on the turn. One all-reduce finds each number's extremes, and the
 * ranks that have them. */
#ifndef XLA_DRIFT_H
#define XLA_DRIFT_H

#include "host.h"

enum {
    SAMPLED_VARIABLES = 4,
    SAMPLE_WIDTH = 64,
    DRIFT_MESSAGE_BYTES = 1024
};

/* The int32 vector that a comparison is given. */
typedef struct drift_header {
    /* Tells this process's checks apart. */
    int32_t key;
    int32_t turn;
    int32_t process_set;
    int32_t settings;
    int32_t variables;
    /* Nonzero compares no weights until they have changed. Horovod's example for TensorFlow 2
     * broadcasts them after the first update. */
    int32_t awaits_update;
} drift_header;

typedef struct comparison comparison;

/* The turn whose sample a check compares next. Any thread. */
int32_t drift_turn(int32_t key);

/* Fills in the operation to submit. `values` has the settings and then the sample, and is copied.
 * `labels` has a line for the operation's name, one for each setting and one for each variable. It
 * must outlive the comparison. NULL without memory. */
comparison *comparison_begin(const drift_header *header, const float *values, const char *labels,
                             roundel_op *op);

/* Once the operation has succeeded. True if the replicas differ, with the reason in `message`. */
bool comparison_conclude(comparison *self, char message[DRIFT_MESSAGE_BYTES]);

void comparison_free(comparison *self);

#endif
