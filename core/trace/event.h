/* One thing that took time on one rank, as it travels to rank 0. */
#ifndef TRACE_EVENT_H
#define TRACE_EVENT_H

#include "wire.h"

typedef enum event_kind {
    EVENT_OPERATION,
    EVENT_BURST,
    EVENT_BATCH,
    EVENT_BLOCKED,
    EVENT_SPAN,
    EVENT_INPUT,
    EVENT_STEP,
    EVENT_LOSS,
    EVENT_LIMIT
} event_kind;

/* What `values` holds for each kind. Times are in nanoseconds. */
enum {
    /* These three follow each other from its start, and the transfer takes the rest. */
    OPERATION_WAIT,
    OPERATION_NEGOTIATION,
    OPERATION_QUEUE,
    OPERATION_COLLECTIVE,
    OPERATION_BYTES,
    OPERATION_CAME_LAST,
    OPERATION_FAILED,
    /* For a large matrix. The second is a percentage plus one, or 0 if it is not known. */
    OPERATION_ROWS,
    OPERATION_ZERO_ROWS,
    /* The id that its tensor has from now on, or 0. */
    OPERATION_NEW_ID,
    EVENT_VALUES
};

/* A burst has an operation's values as far as OPERATION_CAME_LAST. */
enum {
    /* From its first submit to its last. */
    BURST_SUBMITTING = OPERATION_CAME_LAST + 1
};

enum {
    BATCH_LANE,
    BATCH_TENSORS,
    BATCH_BYTES,
    BATCH_SENT_BYTES,
    BATCH_NETWORK_BYTES
};

/* For the rest. The thread matters for those that a caller marks, and the last two for a step. */
enum {
    SPAN_THREAD,
    SPAN_TRANSFER,
    SPAN_BLOCKED,
    SPAN_INPUT,
    SPAN_INPUT_BEFORE
};

enum {
    LOSS_BYTES
};

enum {
    MAX_BURST_RANGES = 256
};

/* Tensors whose ids follow each other. */
typedef struct id_range {
    unsigned first;
    unsigned count;
} id_range;

typedef struct trace_event {
    event_kind kind;
    /* On its rank's clock, in seconds. */
    double start;
    double end;
    blob name;
    uint64_t values[EVENT_VALUES];
    /* A burst's tensors. */
    const id_range *ranges;
    size_t range_count;
} trace_event;

static inline uint64_t nanoseconds(double seconds)
{
    return seconds > 0 ? (uint64_t)(seconds * 1e9) : 0;
}

void put_event(buffer *out, const trace_event *event);

/* False if it is malformed. A burst's ranges go to `room`. */
bool get_event(reader *in, trace_event *out, id_range room[MAX_BURST_RANGES]);

/* That so many bytes of events were dropped. */
static inline trace_event loss_event(double now, uint64_t bytes)
{
    return (trace_event){.kind = EVENT_LOSS,
                         .start = now,
                         .end = now,
                         .name = {"", 0},
                         .values = {[LOSS_BYTES] = bytes}};
}

/* Seconds of either sign. */
void put_time(buffer *out, double seconds);
double get_time(reader *in);

#endif
