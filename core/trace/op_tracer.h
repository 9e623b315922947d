/* Turns completed requests into events of operations, bursts and batches, while a timeline is on.
 *
 * An event costs more than a small tensor does. So small tensors that the timeline has seen before,
 * that were submitted right after each other, and that ran in one batch, make one event: a burst.
 */
#ifndef TRACE_OP_TRACER_H
#define TRACE_OP_TRACER_H

#include "model/request.h"
#include "recorder.h"

enum {
    /* Fewer tensors get an event each. */
    MIN_BURST_TENSORS = 8
};

typedef struct burst_member {
    history history;
    unsigned id;
    bool is_ordered;
} burst_member;

/* The burst that is being gathered. */
typedef struct burst {
    size_t tensors;
    uint64_t bytes;
    double first_submit;
    double last_submit;
    /* Its first tensors, in case it stays too short. */
    burst_member members[MIN_BURST_TENSORS - 1];
    id_range ranges[MAX_BURST_RANGES];
    size_t range_count;
} burst;

/* It is for the engine's holder. */
typedef struct op_tracer {
    recorder *recorder;
    trace_event batch;
    burst burst;
} op_tracer;

/* Marks an op group as it is submitted. One without the mark gives no event. Its caller has the
 * lock of recorder_block(). */
void op_tracer_stamp(recorder *recorder, request *first);

void op_tracer_complete(op_tracer *self, const request *done, double now);

/* After the last of those that completed together. */
void op_tracer_end_batch(op_tracer *self);

#endif
