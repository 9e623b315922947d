#include "op_tracer.h"

#include <string.h>

#include "macros.h"

enum {
    /* A matrix with as many rows and bytes may be an embedding's table. */
    TABLE_ROWS = 4096,
    TABLE_BYTES = 1 << 20,
    SAMPLED_ROWS = 50,
    SAMPLED_BYTES = 32,
    /* Beside a tensor of this size an event costs little, so it always has one. */
    LARGE_BYTES = 128 << 10
};

/* Beside a longer pause between two submits an event costs little, and the pause is worth seeing.
 */
static const double burst_gap_seconds = 20e-6;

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

void op_tracer_stamp(recorder *recorder, request *first)
{
    double now = submit_clock_now(&recorder->submit_clock);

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

/* An event with only its times. A stage that it never reached takes none. The rank that came last
 * has waited for nobody. */
static trace_event stages_of(const history *past, bool is_ordered, double now)
{
    double start = past->submitted;
    double planned =
        is_ordered ? start : within(past->planned > 0 ? past->planned : now, start, now);
    double ready = past->came_last ? start : within(planned - past->sequencing, start, planned);
    double begun = within(past->started > 0 ? past->started : now, planned, now);

    return (trace_event){.kind = EVENT_OPERATION,
                         .start = start,
                         .end = now,
                         .values = {
                             [OPERATION_WAIT] = nanoseconds(ready - start),
                             [OPERATION_NEGOTIATION] = nanoseconds(planned - ready),
                             [OPERATION_QUEUE] = nanoseconds(begun - planned),
                             [OPERATION_CAME_LAST] = past->came_last,
                         }};
}

static uint64_t bytes_of(const request *done)
{
    return traits_of(&done->signature)->has_tensor ? (uint64_t)request_bytes(done) : 0;
}

static void record_operation(op_tracer *self, const request *done, unsigned new_id, double now)
{
    trace_event event = stages_of(&done->history, done->ordered, now);

    event.name = (blob){done->key.name, done->key.length};
    event.values[OPERATION_COLLECTIVE] = done->signature.params.collective;
    event.values[OPERATION_BYTES] = bytes_of(done);
    event.values[OPERATION_FAILED] = done->status != ROUNDEL_OK;
    event.values[OPERATION_ROWS] = may_be_a_table(done) ? (uint64_t)done->signature.shape[0] : 0;
    event.values[OPERATION_ZERO_ROWS] = done->history.zero_rows;
    event.values[OPERATION_NEW_ID] = new_id;
    recorder_add(self->recorder, &event);
}

/* Bursts */

static trace_event event_of_member(const op_tracer *self, const burst_member *member)
{
    const tensor_table *table = &self->recorder->tensors;
    const tensor_entry *entry = &table->entries.items[member->id - 1];
    trace_event event = stages_of(&member->history, member->is_ordered, self->batch.end);

    event.name = tensor_table_name(table, member->id);
    event.values[OPERATION_COLLECTIVE] = entry->collective;
    event.values[OPERATION_BYTES] = entry->bytes;
    return event;
}

static void record_burst(const op_tracer *self)
{
    const burst *burst = &self->burst;
    burst_member earliest = burst->members[0];

    earliest.history.submitted = burst->first_submit;

    trace_event event = event_of_member(self, &earliest);
    event.kind = EVENT_BURST;
    event.values[OPERATION_BYTES] = burst->bytes;
    event.values[BURST_SUBMITTING] = nanoseconds(burst->last_submit - burst->first_submit);
    event.ranges = burst->ranges;
    event.range_count = burst->range_count;
    recorder_add(self->recorder, &event);
}

static void end_burst(op_tracer *self)
{
    burst *burst = &self->burst;

    if (burst->tensors >= MIN_BURST_TENSORS) {
        record_burst(self);
    } else {
        for (size_t i = 0; i < burst->tensors; i++) {
            trace_event event = event_of_member(self, &burst->members[i]);

            recorder_add(self->recorder, &event);
        }
    }
    burst->tensors = burst->bytes = burst->range_count = 0;
}

static bool continues(const burst *burst, const history *past)
{
    return past->came_last == burst->members[0].history.came_last &&
           past->submitted >= burst->first_submit - burst_gap_seconds &&
           past->submitted <= burst->last_submit + burst_gap_seconds &&
           burst->range_count < MAX_BURST_RANGES;
}

static void add_to_burst(op_tracer *self, const request *done, unsigned id, uint64_t bytes)
{
    burst *burst = &self->burst;
    double submitted = done->history.submitted;

    if (burst->tensors == 0 || !continues(burst, &done->history)) {
        end_burst(self);
        burst->first_submit = burst->last_submit = submitted;
    }
    if (burst->tensors < COUNT_OF(burst->members))
        burst->members[burst->tensors] = (burst_member){done->history, id, done->ordered};
    burst->tensors++;
    burst->bytes += bytes;
    burst->first_submit = MIN(burst->first_submit, submitted);
    burst->last_submit = MAX(burst->last_submit, submitted);

    id_range *after = &burst->ranges[burst->range_count];
    if (burst->range_count > 0 && after[-1].first + after[-1].count == id)
        after[-1].count++;
    else
        burst->ranges[burst->range_count++] = (id_range){id, 1};
}

static void record_small(op_tracer *self, const request *done, uint64_t bytes, double now)
{
    tensor_table *table = &self->recorder->tensors;
    tensor_key key = {{done->key.name, done->key.length},
                      (uint32_t)bytes,
                      (uint16_t)done->signature.params.collective};
    unsigned id = tensor_table_find(table, &key);

    if (id > 0)
        add_to_burst(self, done, id, bytes);
    else
        record_operation(self, done, tensor_table_add(table, &key), now);
}

/* Batches */

void op_tracer_end_batch(op_tracer *self)
{
    end_burst(self);
    if (self->batch.values[BATCH_TENSORS] > 0)
        recorder_add(self->recorder, &self->batch);
    self->batch = (trace_event){.kind = EVENT_BATCH, .name = {"", 0}};
}

static void add_to_batch(op_tracer *self, const history *past, uint64_t bytes, double now)
{
    trace_event *batch = &self->batch;

    /* A lane begins at most one batch in a turn, so the time tells them apart. */
    if (batch->start != past->started || batch->values[BATCH_LANE] != past->lane) {
        op_tracer_end_batch(self);
        batch->start = past->started;
        batch->end = now;
        batch->values[BATCH_LANE] = past->lane;
    }
    batch->values[BATCH_TENSORS]++;
    batch->values[BATCH_BYTES] += bytes;
    batch->values[BATCH_SENT_BYTES] += past->sent_bytes;
    batch->values[BATCH_NETWORK_BYTES] += past->network_bytes;
}

void op_tracer_complete(op_tracer *self, const request *done, double now)
{
    if (done->history.submitted == 0)
        return;

    uint64_t bytes = bytes_of(done);
    bool has_run = done->history.started >= done->history.submitted;

    if (has_run)
        add_to_batch(self, &done->history, bytes, now);
    if (has_run && done->status == ROUNDEL_OK && bytes > 0 && bytes < LARGE_BYTES)
        record_small(self, done, bytes, now);
    else
        record_operation(self, done, 0, now);
}
