/* Turns completed requests into events of operations and batches, while a timeline is on. */
#ifndef TRACE_OP_TRACER_H
#define TRACE_OP_TRACER_H

#include "model/request.h"
#include "recorder.h"

/* It is for the engine's holder. */
typedef struct op_tracer {
    recorder *recorder;
    trace_event batch;
} op_tracer;

/* Marks an op group as it is submitted. One without the mark gives no event. Any thread. */
void op_tracer_stamp(request *first);

void op_tracer_complete(op_tracer *self, const request *done, double now);

/* After the last of those that completed together. */
void op_tracer_end_batch(op_tracer *self);

#endif
