/* Two passes over the slices, in the order of their starts. The first finds the extent of the
 * recording and its steps, and so what is to be counted. The second is a sweep line that gives each
 * moment of each rank to one part, so that slices that overlap or nest are not counted twice.
 * A trace with bursts gets a third, which finds the names of their tensors. */
#include "totals.h"

#include <math.h>
#include <stdlib.h>

#include "array.h"
#include "macros.h"

enum {
    WARM_UP_STEPS = 2,
    /* With fewer steps, too little would be left without the warm-up. */
    MIN_STEPS_TO_SKIP_WARM_UP = 10,
    /* Below this, the rows that all ranks touch together are soon the whole table. */
    SPARSE_PERCENT = 75,
    /* A dense layer is seldom 16 times as tall as it is wide, with four bytes to a number. */
    TALL_ROWS_PER_BYTE = 4
};

/* Where the sweep is on one rank. A slice is open while its end lies after `now`. */
typedef struct rank_sweep {
    double now;
    double step_end;
    double input_end;
    /* A blocked slice is taken to be a wait first, and then a transfer. */
    double waiting_end;
    double blocked_end;
    double batch_end;
    bool is_in_step;
    uint64_t ended_steps;
    /* This sums what has happened since the last step ended. */
    measures open;
    /* By id, how often the counted bursts had that tensor. */
    ARRAY(uint64_t) burst_uses;
} rank_sweep;

typedef struct sweep {
    totals *totals;
    rank_sweep *ranks;
    /* All ranks have waited this long since an operation last became ready everywhere. */
    double recent_waiting;
    bool has_bursts;
    bool lacks_memory;
} sweep;

void measures_add(measures *self, const measures *more, double factor)
{
    for (int i = 0; i < MEASURE_COUNT; i++)
        self->of[i] += more->of[i] * factor;
}

double step_time(const measures *self)
{
    return self->of[INPUT] + self->of[COMPUTE] + self->of[WAITING] + self->of[COMMUNICATION];
}

double wall_time(const measures *self)
{
    return step_time(self) + self->of[OUTSIDE];
}

/* Two layers of a program may mark the same step. The middle decides, because rounding can make
 * neighbours overlap a little. */
static bool repeats_step(const slice *step, double earlier_end)
{
    return step->start + step->length / 2 < earlier_end;
}

/* The first pass */

static void survey_slice(const slice *each, void *user)
{
    totals *self = user;
    rank_totals *rank = &self->ranks[each->rank];

    if (each->kind == SLICE_HOST) {
        rank->host = each->name;
        return;
    }
    if (each->kind == SLICE_LOSS) {
        self->has_losses = rank->has_losses = true;
        self->lost_bytes += each->bytes;
        return;
    }
    if (each->kind == SLICE_STEP) {
        rank->steps += !repeats_step(each, rank->last_step_end);
        rank->last_step_end = fmax(rank->last_step_end, slice_end(each));
    }
    rank->is_present = true;
    rank->last_end = fmax(rank->last_end, slice_end(each));
    self->first_start = fmin(self->first_start, each->start);
}

static void choose_what_counts(totals *self)
{
    uint64_t fewest = UINT64_MAX;

    for (int i = 0; i < self->rank_count; i++) {
        const rank_totals *rank = &self->ranks[i];

        if (!rank->is_present)
            continue;
        self->present_ranks++;
        self->ranks_with_steps += rank->steps > 0;
        fewest = MIN(fewest, rank->steps);
        self->steps = MAX(self->steps, rank->steps);
        self->last_step_end = fmax(self->last_step_end, rank->last_step_end);
        self->last_end = fmax(self->last_end, rank->last_end);
    }
    /* The rank that marks none may be the slow one. */
    self->has_steps = self->present_ranks > 0 && fewest > 0;
    if (self->steps >= MIN_STEPS_TO_SKIP_WARM_UP && fewest > WARM_UP_STEPS)
        self->warm_up_steps = WARM_UP_STEPS;
    self->bucket_steps = 1;
    while (self->steps > self->bucket_steps * HISTORY_BUCKETS)
        self->bucket_steps *= 2;
}

/* The second pass: time */

/* Whether the step that is open, or else the next one, is among those that count. */
static bool step_counts(const sweep *self, int rank)
{
    const totals *totals = self->totals;
    uint64_t number = self->ranks[rank].ended_steps;

    return !totals->has_steps ||
           (number >= totals->warm_up_steps && number < totals->ranks[rank].steps);
}

static bool is_within_step(const sweep *self, int rank)
{
    return !self->totals->has_steps || self->ranks[rank].is_in_step;
}

static void end_step(sweep *self, int rank)
{
    totals *totals = self->totals;
    rank_sweep *at = &self->ranks[rank];
    double *of = at->open.of;

    /* Before the first step lies the start-up, and dropped steps would look like time outside. */
    if (at->ended_steps == 0 || totals->ranks[rank].has_losses)
        of[OUTSIDE] = of[OUTSIDE_BLOCKED] = of[OUTSIDE_TRANSFER] = 0;
    of[INPUT_SQUARES] = of[INPUT] * of[INPUT];
    of[COMPUTE_SQUARES] = of[COMPUTE] * of[COMPUTE];
    of[STEPS] = 1;
    if (step_counts(self, rank)) {
        measures_add(&totals->ranks[rank].counted, &at->open, 1);
        totals->longest_step = fmax(totals->longest_step, step_time(&at->open));
    }
    measures_add(&totals->history[at->ended_steps / totals->bucket_steps], &at->open, 1);
    at->open = (measures){0};
    at->ended_steps++;
    at->is_in_step = false;
}

/* No slice begins or ends during that time. A wait for input belongs to the step after it. */
static void spend(sweep *self, int rank, double time)
{
    rank_sweep *at = &self->ranks[rank];
    bool is_waiting = at->now < at->waiting_end;
    bool is_blocked = at->now < at->blocked_end;
    bool is_input = at->now < at->input_end;
    double *of = at->open.of;

    if (!is_input && !is_within_step(self, rank)) {
        of[OUTSIDE] += time;
        of[OUTSIDE_BLOCKED] += is_blocked ? time : 0;
        of[OUTSIDE_TRANSFER] += is_blocked && !is_waiting ? time : 0;
    } else if (is_waiting) {
        of[WAITING] += time;
        self->recent_waiting += step_counts(self, rank) ? time : 0;
    } else if (is_blocked) {
        of[COMMUNICATION] += time;
    } else {
        of[is_input ? INPUT : COMPUTE] += time;
    }
}

/* Nothing is known of a rank after its last slice: its job may have been killed. */
static void advance(sweep *self, int rank, double time)
{
    rank_sweep *at = &self->ranks[rank];
    double goal = fmin(time, self->totals->ranks[rank].last_end);
    const double ends[] = {at->step_end, at->input_end, at->waiting_end, at->blocked_end};

    for (;;) {
        double next = goal;

        if (at->is_in_step && at->now >= at->step_end)
            end_step(self, rank);
        if (at->now >= goal)
            return;
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            next = ends[i] > at->now ? fmin(next, ends[i]) : next;
        spend(self, rank, next - at->now);
        at->now = next;
    }
}

static void begin_step(sweep *self, const slice *step)
{
    rank_sweep *at = &self->ranks[step->rank];

    if (!repeats_step(step, at->step_end)) {
        if (at->is_in_step)
            end_step(self, step->rank);
        at->is_in_step = true;
    }
    at->step_end = fmax(at->step_end, slice_end(step));
}

static void begin_input(sweep *self, const slice *input)
{
    rank_sweep *at = &self->ranks[input->rank];

    at->input_end = fmax(at->input_end, slice_end(input));
    if (!step_counts(self, input->rank))
        return;
    self->totals->marked_input += input->length;
    self->totals->inferred_input += input->is_inferred ? input->length : 0;
}

static void begin_blocked(sweep *self, const slice *blocked)
{
    rank_sweep *at = &self->ranks[blocked->rank];

    at->waiting_end = fmax(at->waiting_end, slice_end(blocked) - blocked->blocked.transfer);
    at->blocked_end = fmax(at->blocked_end, slice_end(blocked));
    at->open.of[BLOCKING_CALLS] += is_within_step(self, blocked->rank);
}

/* The others were waiting for the rank whose submit lets an operation run. */
static void charge_waiting(sweep *self, const slice *operation)
{
    for (int rank = 0; rank < self->totals->rank_count; rank++)
        advance(self, rank, operation->start);
    self->totals->ranks[operation->rank].awaited += self->recent_waiting;
    self->recent_waiting = 0;
}

/* The second pass: traffic */

static void add_batch(sweep *self, const slice *batch)
{
    rank_sweep *at = &self->ranks[batch->rank];
    double *of = at->open.of;
    /* Batches of different lanes overlap, and that time counts once. */
    double time = fmax(slice_end(batch) - fmax(batch->start, at->batch_end), 0);

    if (!is_within_step(self, batch->rank) || !step_counts(self, batch->rank)) {
        self->totals->other_tensors += batch->batch.tensors;
        self->totals->other_bytes += batch->bytes;
        return;
    }
    of[BATCHES]++;
    of[BATCH_TENSORS] += batch->batch.tensors;
    of[BATCH_TIME] += time;
    of[ORDERED_TIME] += batch->is_ordered ? time : 0;
    of[BATCH_BYTES] += batch->bytes;
    of[SENT_BYTES] += batch->batch.sent_bytes;
    of[NETWORK_BYTES] += batch->batch.network_bytes;
    at->batch_end = fmax(at->batch_end, slice_end(batch));
}

static void add_table(embedding_totals *kind, const slice *table)
{
    kind->all_bytes += table->bytes;
    if (table->bytes < kind->bytes)
        return;
    kind->name = table->name;
    kind->bytes = table->bytes;
    kind->rows = table->operation.rows;
    kind->zero_rows_percent = table->operation.zero_rows_percent;
}

static void add_tensor(totals *self, const slice *tensor)
{
    double rows = tensor->operation.rows;

    self->operation_bytes += tensor->bytes;
    tensors_add(&self->tensors, &tensor->name, tensor->name_hash, tensor->bytes, 1);
    if (rows == 0)
        return;
    if (tensor->operation.zero_rows_percent >= SPARSE_PERCENT)
        add_table(&self->sparse, tensor);
    else if (!tensor->operation.knows_zero_rows &&
             rows >= TALL_ROWS_PER_BYTE * tensor->bytes / rows)
        add_table(&self->unseen, tensor);
}

/* Counts operations that become ready together, and returns whether their tensors count too. */
static bool count_operations(sweep *self, const slice *ready, bool came_last, double count)
{
    rank_totals *rank = &self->totals->ranks[ready->rank];
    /* Even where the first step counts, it may hold the broadcast of the initial weights. */
    bool may_be_start_up =
        self->totals->has_steps && rank->steps > 1 && self->ranks[ready->rank].ended_steps == 0;

    if (came_last)
        charge_waiting(self, ready);
    if (!is_within_step(self, ready->rank) || !step_counts(self, ready->rank))
        return false;
    rank->came_last += came_last ? count : 0;
    return !may_be_start_up;
}

static void add_operation(sweep *self, const slice *operation)
{
    if (count_operations(self, operation, operation->operation.came_last, 1) &&
        !operation->operation.has_failed && operation->bytes > 0)
        add_tensor(self->totals, operation);
}

static void add_burst(sweep *self, const slice *part)
{
    rank_sweep *at = &self->ranks[part->rank];
    size_t end = (size_t)part->burst.first_id + part->burst.count;

    if (!count_operations(self, part, part->burst.came_last, part->burst.count))
        return;
    if (!array_reserve(&at->burst_uses, end)) {
        self->lacks_memory = true;
        return;
    }
    at->burst_uses.count = MAX(at->burst_uses.count, end);
    for (size_t id = part->burst.first_id; id < end; id++)
        at->burst_uses.items[id]++;
    self->totals->operation_bytes += part->bytes;
    self->has_bursts = true;
}

static void sweep_slice(const slice *each, void *user)
{
    sweep *self = user;

    advance(self, each->rank, each->start);
    if (each->kind == SLICE_STEP && self->totals->has_steps)
        begin_step(self, each);
    else if (each->kind == SLICE_INPUT)
        begin_input(self, each);
    else if (each->kind == SLICE_BLOCKED)
        begin_blocked(self, each);
    else if (each->kind == SLICE_OPERATION)
        add_operation(self, each);
    else if (each->kind == SLICE_BURST)
        add_burst(self, each);
    else if (each->kind == SLICE_BATCH)
        add_batch(self, each);
}

/* The third pass */

static void name_burst_tensor(const slice *each, void *user)
{
    sweep *self = user;
    rank_sweep *at = &self->ranks[each->rank];
    size_t id = each->kind == SLICE_OPERATION ? each->operation.id : 0;

    if (id >= at->burst_uses.count || at->burst_uses.items[id] == 0 || each->bytes == 0)
        return;
    tensors_add(&self->totals->tensors, &each->name, each->name_hash, each->bytes,
                (double)at->burst_uses.items[id]);
    at->burst_uses.items[id] = 0;
}

static roundel_status run_sweep(totals *totals, sorter *slices, roundel_fault *fault)
{
    sweep self = {.totals = totals,
                  .ranks = calloc((size_t)totals->rank_count, sizeof *self.ranks)};

    if (self.ranks == NULL)
        return fail_no_memory(fault);
    /* A rank whose first slice comes late was busy until then, and not absent. */
    for (int rank = 0; rank < totals->rank_count; rank++)
        self.ranks[rank].now = totals->first_start;

    roundel_status status = sorter_visit(slices, sweep_slice, &self, fault);
    if (status == ROUNDEL_OK && self.lacks_memory)
        status = fail_no_memory(fault);
    if (status == ROUNDEL_OK && self.has_bursts)
        status = sorter_visit(slices, name_burst_tensor, &self, fault);
    for (int rank = 0; rank < totals->rank_count; rank++) {
        rank_totals *sums = &totals->ranks[rank];

        advance(&self, rank, INFINITY);
        *(totals->has_steps ? &sums->after_steps : &sums->counted) = self.ranks[rank].open;
        free(self.ranks[rank].burst_uses.items);
    }
    free(self.ranks);
    return status;
}

roundel_status totals_compute(const trace *trace, totals *out, roundel_fault *fault)
{
    out->rank_count = trace->rank_count;
    out->host_count = trace->host_count;
    out->is_cut_short = trace->is_cut_short;
    out->first_start = INFINITY;
    out->ranks = calloc((size_t)out->rank_count, sizeof *out->ranks);
    if (out->ranks == NULL || !tensors_init(&out->tensors))
        return fail_no_memory(fault);

    roundel_status status = sorter_visit(trace->slices, survey_slice, out, fault);
    if (status != ROUNDEL_OK)
        return status;
    choose_what_counts(out);
    status = run_sweep(out, trace->slices, fault);
    tensors_sort(&out->tensors);
    return status;
}

void totals_free(totals *self)
{
    tensors_free(&self->tensors);
    free(self->ranks);
}
