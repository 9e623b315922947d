#include "totals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Below this, the rows that all ranks touch together are soon the whole table. */
    SPARSE_PERCENT = 75,
    /* A dense layer is seldom 16 times as tall as it is wide, with four bytes to a number. */
    TALL_ROWS_PER_BYTE = 4
};

void measures_add(measures *self, const measures *more, double factor)
{
    for (int i = 0; i < MEASURE_COUNT; i++)
        self->of[i] += more->of[i] * factor;
}

double period_of(const measures *self)
{
    return self->of[INPUT] + self->of[COMPUTE] + self->of[WAITING] + self->of[COMMUNICATION];
}

bool totals_init(totals *self, int rank_count, int host_count)
{
    *self = (totals){.rank_count = rank_count, .host_count = host_count, .bucket_steps = 1};
    self->ranks = calloc((size_t)rank_count, sizeof *self->ranks);
    return tensors_init(&self->tensors) && self->ranks != NULL;
}

void totals_free(totals *self)
{
    tensors_free(&self->tensors);
    free(self->ranks);
}

void totals_extend_span(totals *self, const slice *any)
{
    rank_totals *rank = &self->ranks[any->rank];

    rank->first_start = rank->has_slices ? fmin(rank->first_start, any->start) : any->start;
    rank->last_end = fmax(rank->last_end, any->start + any->length);
    rank->has_slices = true;
}

static void add_to_history(totals *self, uint64_t number, const measures *step)
{
    while (number / self->bucket_steps >= HISTORY_BUCKETS) {
        for (size_t i = 0; i < HISTORY_BUCKETS; i++) {
            measures moved = self->history[i];

            self->history[i] = (measures){0};
            measures_add(&self->history[i / 2], &moved, 1);
        }
        self->bucket_steps *= 2;
    }
    measures_add(&self->history[number / self->bucket_steps], step, 1);
}

void totals_add_step(totals *self, const slice *step)
{
    rank_totals *rank = &self->ranks[step->rank];
    double number = rank->warm_up.of[STEPS] + rank->steady.of[STEPS];
    double period = step->length + step->input_before;
    double blocked = fmin(step->blocked, step->length);
    double gap = number > 0 ? fmax(step->start - step->input_before - rank->step_end, 0) : 0;
    double all_blocked = rank->open.of[WAITING] + rank->open.of[COMMUNICATION];
    measures whole = rank->open;
    double *of = whole.of;

    of[COMMUNICATION] = fmin(step->transfer, blocked);
    of[WAITING] = blocked - of[COMMUNICATION];
    of[INPUT] = fmin(step->input + step->input_before, period - blocked);
    of[COMPUTE] = period - blocked - of[INPUT];
    of[BETWEEN_BLOCKED] = fmin(fmax(all_blocked - blocked, 0), gap);
    of[BETWEEN_WORKING] = gap - of[BETWEEN_BLOCKED];
    of[INPUT_SQUARES] = of[INPUT] * of[INPUT];
    of[COMPUTE_SQUARES] = of[COMPUTE] * of[COMPUTE];
    of[STEPS] = 1;

    measures_add(number < WARM_UP_STEPS ? &rank->warm_up : &rank->steady, &whole, 1);
    add_to_history(self, (uint64_t)number, &whole);
    rank->open = (measures){0};
    rank->step_end = step->start + step->length;
}

void totals_add_input(totals *self, const slice *input)
{
    self->ranks[input->rank].open.of[INPUT] += input->length;
}

void totals_add_blocked(totals *self, const slice *blocked)
{
    double *of = self->ranks[blocked->rank].open.of;
    double transfer = fmin(blocked->transfer, blocked->length);

    of[COMMUNICATION] += transfer;
    of[WAITING] += blocked->length - transfer;
    of[BLOCKING_CALLS]++;
}

void totals_add_batch(totals *self, const slice *batch)
{
    rank_totals *rank = &self->ranks[batch->rank];
    double *of = rank->open.of;
    double end = batch->start + batch->length;
    /* Batches of different lanes overlap, and that time counts once. */
    double time = fmax(end - fmax(batch->start, rank->batch_end), 0);

    of[BATCHES]++;
    of[BATCH_TENSORS] += batch->tensors;
    of[BATCH_TIME] += time;
    if (batch->is_ordered)
        of[ORDERED_TIME] += time;
    of[BATCH_BYTES] += batch->bytes;
    of[SENT_BYTES] += batch->sent_bytes;
    of[NETWORK_BYTES] += batch->network_bytes;
    rank->batch_end = fmax(rank->batch_end, end);
}

static void add_table(embedding_totals *kind, const slice *operation)
{
    kind->all_bytes += operation->bytes;
    if (operation->bytes < kind->bytes)
        return;
    kind->name = shorten_name(operation->name, operation->name_length);
    kind->bytes = operation->bytes;
    kind->rows = operation->rows;
    kind->zero_rows_percent = operation->zero_rows_percent;
}

void totals_add_operation(totals *self, const slice *operation)
{
    self->ranks[operation->rank].came_last += operation->came_last;
    if (operation->has_failed || operation->bytes == 0)
        return;
    self->operation_bytes += operation->bytes;
    tensors_add(&self->tensors, operation->name, operation->name_length, operation->bytes);
    if (operation->rows == 0)
        return;
    if (operation->zero_rows_percent >= SPARSE_PERCENT)
        add_table(&self->sparse, operation);
    else if (!operation->knows_zero_rows &&
             operation->rows >= TALL_ROWS_PER_BYTE * operation->bytes / operation->rows)
        add_table(&self->unseen, operation);
}

void totals_add_loss(totals *self, const slice *loss)
{
    self->has_losses = true;
    self->lost_bytes += loss->bytes;
}
