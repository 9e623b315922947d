#include "op_tracer.h"

#include <string.h>

#include "clock.h"
#include "macros.h"

enum {
    /* A matrix with as many rows and bytes may be an embedding's table. */
    TABLE_ROWS = 4096,
    TABLE_BYTES = 1 << 20,
    SAMPLED_ROWS = 50,
    SAMPLED_BYTES = 32
};

/* One whose zero rows are skipped needs no advice about them. */
static bool may_be_a_table(const request *subject)
{
    const signature *given = &subject->signature;

    return given->params.collective == ROUNDEL_ALLREDUCE && !given->params.skips_zero_rows &&
           given->dimensions == 2 && given->shape[0] >= TABLE_ROWS &&
           request_bytes(subject) >= TABLE_BYTES;
}

static int percent_of_zero_rows(const request *table)
{
    static const char zeros[SAMPLED_BYTES];
    int64_t row_bytes = signature_row_bytes(&table->signature);
    int found = 0;

    for (int i = 0; i < SAMPLED_ROWS; i++) {
        int64_t row = table->signature.shape[0] * (2 * i + 1) / (2 * (int64_t)SAMPLED_ROWS);

        found += memcmp((const char *)table->input + row * row_bytes, zeros,
                        (size_t)MIN(row_bytes, SAMPLED_BYTES)) == 0;
    }
    return found * 100 / SAMPLED_ROWS;
}

void op_tracer_stamp(request *first)
{
    double now = clock_now();

    for (request *each = first; each != NULL; each = each->next) {
        each->history.submitted = now;
        if (may_be_a_table(each) && each->signature.params.memory == ROUNDEL_MEMORY_HOST)
            each->history.zero_rows = (unsigned char)(1 + percent_of_zero_rows(each));
    }
}

static double within(double value, double low, double high)
{
    return MIN(MAX(value, low), high);
}

/* A stage that it never reached takes no time. The rank that came last has waited for nobody. */
static trace_event event_of(const request *done, double now)
{
    const history *past = &done->history;
    bool has_tensor = traits_of(&done->signature)->has_tensor;
    double start = past->submitted;
    double planned =
        done->ordered ? start : within(past->planned > 0 ? past->planned : now, start, now);
    double ready = past->came_last ? start : within(planned - past->sequencing, start, planned);
    double begun = within(past->started > 0 ? past->started : now, planned, now);

    return (trace_event){
        EVENT_OPERATION,
        start,
        now,
        {done->key.name, done->key.length},
        {
            [OPERATION_WAIT] = nanoseconds(ready - start),
            [OPERATION_NEGOTIATION] = nanoseconds(planned - ready),
            [OPERATION_QUEUE] = nanoseconds(begun - planned),
            [OPERATION_COLLECTIVE] = done->signature.params.collective,
            [OPERATION_BYTES] = has_tensor ? (uint64_t)request_bytes(done) : 0,
            [OPERATION_CAME_LAST] = past->came_last,
            [OPERATION_FAILED] = done->status != ROUNDEL_OK,
            [OPERATION_ROWS] = may_be_a_table(done) ? (uint64_t)done->signature.shape[0] : 0,
            [OPERATION_ZERO_ROWS] = past->zero_rows,
        }};
}

void op_tracer_end_batch(op_tracer *self)
{
    if (self->batch.values[BATCH_TENSORS] > 0)
        recorder_add(self->recorder, &self->batch);
    self->batch = (trace_event){.kind = EVENT_BATCH, .name = {"", 0}};
}

void op_tracer_complete(op_tracer *self, const request *done, double now)
{
    if (done->history.submitted == 0)
        return;

    trace_event operation = event_of(done, now);
    uint64_t lane = done->history.lane;
    trace_event *batch = &self->batch;

    recorder_add(self->recorder, &operation);
    /* A lane begins at most one batch in a turn, so the time tells them apart. */
    if (done->history.started >= done->history.submitted) {
        if (batch->start != done->history.started || batch->values[BATCH_LANE] != lane)
            op_tracer_end_batch(self);
        batch->start = done->history.started;
        batch->end = now;
        batch->values[BATCH_LANE] = lane;
        batch->values[BATCH_TENSORS]++;
        batch->values[BATCH_BYTES] += operation.values[OPERATION_BYTES];
        batch->values[BATCH_SENT_BYTES] += done->history.sent_bytes;
        batch->values[BATCH_NETWORK_BYTES] += done->history.network_bytes;
    }
}
