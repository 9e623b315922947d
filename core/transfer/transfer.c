/* Data is touched as few times as it can be. Shared memory is computed from and into directly, and
 * a stream reads and writes the tensors themselves wherever their bytes are what travels. */
#include "transfer.h"

#include <stdlib.h>

#include "macros.h"
#include "swap.h"
#include "uncached.h"

void transfer_free(transfer *self)
{
    schedule_free(&self->pass.schedule);
    view_free(&self->pass.input);
    view_free(&self->pass.output);
    view_free(&self->pass.residual);
    free(self->pass.headers.items);
    free(self->arrivals.items);
    free(self->operands.items);
    free(self->sends.items);
    scratch_free(&self->scratch);
}

pass *transfer_prepare(transfer *self)
{
    schedule_reset(&self->pass.schedule);
    view_reset(&self->pass.input);
    view_reset(&self->pass.output);
    view_reset(&self->pass.residual);
    self->pass.output_is_cold = false;
    self->pass.headers.count = 0;
    self->pass.backup = NULL;
    return &self->pass;
}

bool transfer_start(transfer *self)
{
    schedule *schedule = &self->pass.schedule;

    self->tick = 0;
    self->position = 0;
    self->tick_begun = self->step_begun = self->has_streamed = false;
    for (size_t i = 0; i < self->pass.headers.count; i++) {
        if (!array_push(&self->sends, self->pass.headers.items[i]))
            return false;
    }
    self->swap_factor = swap_factor_of(&self->pass, self->routes);
    return schedule_seal(schedule) && array_reserve(&schedule->targets, 1) &&
           array_reserve(&self->arrivals, schedule->sources.count) &&
           array_reserve(&self->operands, schedule->sources.count) &&
           array_reserve(&self->sends, self->sends.count + (size_t)schedule_buffers(schedule) *
                                                               schedule->targets.count) &&
           scratch_lay_out(&self->scratch, &self->pass, self->routes);
}

/* One step, on one chunk. */
typedef struct step_run {
    transfer *transfer;
    pass *pass;
    const step *step;
    const source *sources;
    const step_layout *layout;
    int64_t chunk;
    span span;
} step_run;

static io_cursor in_memory(const step_run *run, const char *data, form form)
{
    int64_t width = (int64_t)run->pass->reducer.forms[form].bytes;

    return (io_cursor){.data = (char *)data, .end = run->span.count * width};
}

static io_cursor in_view(const step_run *run, view *view, form form)
{
    int64_t width = (int64_t)run->pass->reducer.forms[form].bytes;

    return (io_cursor){.view = view,
                       .start = run->span.start * width,
                       .end = (run->span.start + run->span.count) * width};
}

static bool is_scattered(io_cursor whole)
{
    return whole.view != NULL &&
           view_is_scattered(whole.view, whole.start, whole.end - whole.start);
}

static char *buffer_of(const step_run *run, const step_layout *owner)
{
    size_t turn = (size_t)(run->chunk % schedule_buffers(&run->pass->schedule));

    return run->transfer->scratch.memory + owner->buffer_offset + turn * owner->buffer_bytes;
}

static bool only_forwards(const step_run *run)
{
    return run->step->source_count == 1 && run->sources[0].form == run->step->result;
}

/* Sources */

static io_cursor held_by_step(const step_run *run, source from)
{
    const step *holder = &run->pass->schedule.steps.items[from.index];
    int64_t skipped = run->step->stripe.first.start - holder->stripe.first.start;
    const char *buffer = buffer_of(run, &run->transfer->scratch.layouts.items[from.index]);

    return in_memory(run, buffer + (size_t)skipped * run->pass->reducer.forms[from.form].bytes,
                     from.form);
}

static arrival expect_from_peer(const step_run *run, source from, size_t *scratch_used)
{
    if (route_is_mapped(routes_to(run->transfer->routes, from.index)))
        return (arrival){in_memory(run, NULL, from.form), .mapped = true};

    io_cursor direct = in_view(run, &run->pass->output, from.form);
    if (only_forwards(run) && run->step->to_output && !is_scattered(direct))
        return (arrival){.cursor = direct};

    io_cursor staged = in_memory(run, run->transfer->scratch.memory + *scratch_used, from.form);
    *scratch_used += ROUND_UP((size_t)staged.end, CACHE_LINE);
    return (arrival){.cursor = staged};
}

static void locate_sources(const step_run *run)
{
    size_t scratch_used = 0;

    for (int i = 0; i < run->step->source_count; i++) {
        source from = run->sources[i];
        arrival *to = &run->transfer->arrivals.items[i];

        if (from.origin == FROM_PEER)
            *to = expect_from_peer(run, from, &scratch_used);
        else if (from.origin == FROM_STEP)
            *to = (arrival){.cursor = held_by_step(run, from)};
        else if (from.origin == FROM_INPUT)
            *to = (arrival){.cursor = in_view(run, &run->pass->input, from.form)};
        else
            *to = (arrival){.cursor = in_view(run, &run->pass->output, from.form)};
    }
}

static outcome receive(transfer *transfer, arrival *to, int peer, roundel_fault *fault)
{
    if (!to->mapped) {
        int64_t moved = io_cursor_move(&to->cursor, RECEIVING, transfer->routes, peer,
                                       transfer->channel, fault);

        transfer->moved |= moved > 0;
        return moved < 0 ? OUTCOME_BROKEN : (outcome)io_cursor_is_done(&to->cursor);
    }
    if (to->cursor.data != NULL)
        return OUTCOME_DONE;

    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    const void *message = NULL;
    outcome result =
        local->transport->mapping->peek(local->link, peer, transfer->channel, &message, fault);
    if (result == OUTCOME_BROKEN)
        routes_blame(transfer->routes, peer, fault);
    to->cursor.data = (char *)message;
    return result;
}

/* Tries every peer, so that a late one does not hold back the others' streams. */
static outcome receive_all(const step_run *run, roundel_fault *fault)
{
    outcome worst = OUTCOME_DONE;

    for (int i = 0; i < run->step->source_count && worst != OUTCOME_BROKEN; i++) {
        if (run->sources[i].origin == FROM_PEER) {
            outcome result = receive(run->transfer, &run->transfer->arrivals.items[i],
                                     run->sources[i].index, fault);
            worst = MIN(worst, result);
        }
    }
    return worst;
}

static void release_sources(const step_run *run)
{
    const route *local = &run->transfer->routes->by[ROUTE_LOCAL];

    for (int i = 0; i < run->step->source_count; i++) {
        if (run->transfer->arrivals.items[i].mapped)
            local->transport->mapping->release(local->link, run->sources[i].index,
                                               run->transfer->channel);
    }
}

/* The result */

/* The units of a step's span that are contiguous everywhere, from `done` on. */
typedef struct stretch {
    int64_t done;
    int64_t count;
    /* Above 0, it is the last block of a tensor, which has only these bytes of it. */
    int64_t short_bytes;
} stretch;

/* A batch of tiny tensors would spend a tenth of its time in the division. */
static int64_t units_in(int64_t bytes, int64_t width)
{
    return (width & (width - 1)) == 0 ? bytes >> __builtin_ctzll((uint64_t)width) : bytes / width;
}

/* Where the stretch begins. It is cut down to what is contiguous there. */
static char *locate(const step_run *run, const io_cursor *where, form form, stretch *at)
{
    int64_t width = (int64_t)run->pass->reducer.forms[form].bytes;

    if (where->view == NULL)
        return where->data + at->done * width;

    int64_t bytes = at->count * width;
    char *data = view_find(where->view, (run->span.start + at->done) * width, &bytes);
    if (bytes < at->count * width)
        at->count = MAX(units_in(bytes, width), 1);
    if (bytes < width)
        at->short_bytes = bytes;
    return data;
}

/* The output, the step's buffer and a mapped message, or some of them. */
typedef struct destinations {
    io_cursor items[3];
    bool is_uncached[3];
    int count;
} destinations;

/* Every algorithm rounds each of a rank's inputs exactly once, in a step of its own. */
static bool has_residual(const step_run *run)
{
    return run->pass->residual.segments.count > 0 && run->sources[0].origin == FROM_INPUT;
}

static void compute(const step_run *run, const destinations *to)
{
    const step *step = run->step;
    const reducer *reducer = &run->pass->reducer;
    operand *operands = run->transfer->operands.items;
    sinks sinks = {0};

    for (stretch at = {0}; at.done < run->span.count; at = (stretch){.done = at.done + at.count}) {
        at.count = run->span.count - at.done;
        for (int i = 0; i < step->source_count; i++) {
            const io_cursor *where = &run->transfer->arrivals.items[i].cursor;
            form form = run->sources[i].form;

            operands[i] = (operand){locate(run, where, form, &at), form};
        }
        if (has_residual(run))
            sinks.residual = locate(run, &(io_cursor){.view = &run->pass->residual}, FORM_RAW, &at);
        sinks.count = sinks.uncached_count = 0;
        for (int i = 0; i < to->count; i++) {
            char *place = locate(run, &to->items[i], step->result, &at);

            if (to->is_uncached[i])
                sinks.uncached[sinks.uncached_count++] = place;
            else
                sinks.cached[sinks.count++] = place;
        }
        if (at.short_bytes > 0)
            reducer_run_short(reducer, operands[0], step->result, &sinks, (size_t)at.short_bytes);
        else
            reducer_run(reducer, operands, step->source_count, step->result, &sinks,
                        (size_t)at.count);
    }
    if (sinks.uncached_count > 0)
        uncached_finish();
}

/* Finds the result in memory that stays as it is until the streams have taken it. */
static bool find_stable_result(const step_run *run, io_cursor *out)
{
    const step *step = run->step;
    source from = run->sources[0];

    if (step->to_output)
        *out = in_view(run, &run->pass->output, step->result);
    else if (only_forwards(run) && from.origin != FROM_PEER)
        *out = run->transfer->arrivals.items[0].cursor;
    else
        return false;

    if (!step->to_output && from.origin == FROM_STEP)
        return run->pass->schedule.steps.items[from.index].lag == step->lag;
    return !is_scattered(*out);
}

/* An answer is best written over the message that it is computed from, which is in this core's
 * cache by then. NULL if it cannot be. */
static char *reuse_message(const step_run *run, int peer, size_t bytes)
{
    const route *local = &run->transfer->routes->by[ROUTE_LOCAL];
    const encoding *forms = run->pass->reducer.forms;

    for (int i = 0; i < run->step->source_count; i++) {
        arrival *message = &run->transfer->arrivals.items[i];

        if (message->mapped && run->sources[i].index == peer && run->sources[i].form == FORM_RAW &&
            run->step->result == FORM_FINAL && forms[FORM_RAW].bytes == forms[FORM_FINAL].bytes &&
            local->transport->mapping->reuse(local->link, peer, run->transfer->channel, bytes)) {
            message->mapped = false;
            return message->cursor.data;
        }
    }
    return NULL;
}

static outcome deliver(const step_run *run, roundel_fault *fault)
{
    transfer *transfer = run->transfer;
    const step *step = run->step;
    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    const int *targets = &run->pass->schedule.targets.items[step->first_target];
    int mapped = run->layout->mapped_targets;
    size_t bytes = (size_t)run->span.count * run->pass->reducer.forms[step->result].bytes;
    destinations to = {0};
    io_cursor streamed = {0};

    if (step->to_output) {
        to.is_uncached[to.count] = run->pass->output_is_cold;
        to.items[to.count++] = in_view(run, &run->pass->output, step->result);
    }
    if (step->held || (mapped < step->target_count && !find_stable_result(run, &streamed)))
        to.items[to.count++] = streamed = in_memory(run, buffer_of(run, run->layout), step->result);
    if (mapped > 0) {
        mapped_room room = {mapped == 1 ? reuse_message(run, targets[0], bytes) : NULL, false};
        outcome result =
            room.data != NULL
                ? OUTCOME_DONE
                : local->transport->mapping->reserve(local->link, targets, mapped,
                                                     transfer->channel, bytes, &room, fault);
        if (result != OUTCOME_DONE)
            return result;
        to.is_uncached[to.count] = room.uncached;
        to.items[to.count++] = in_memory(run, room.data, step->result);
    }

    if (to.count > 0)
        compute(run, &to);
    if (mapped > 0)
        local->transport->mapping->commit(local->link, targets, mapped, transfer->channel, bytes);
    for (int i = 0; i < step->target_count; i++)
        transfer_count_sent(transfer, targets[i], bytes);
    for (int i = mapped; i < step->target_count; i++) {
        transfer->sends.items[transfer->sends.count++] =
            (pending_send){streamed, targets[i], transfer->tick};
    }
    return OUTCOME_DONE;
}

/* Runs one step on its chunk of the current tick. After OUTCOME_WAITING it keeps what has arrived,
 * and is called again for the same step. */
static outcome run_step(transfer *transfer, int index, roundel_fault *fault)
{
    const step *step = &transfer->pass.schedule.steps.items[index];
    step_run run = {
        .transfer = transfer,
        .pass = &transfer->pass,
        .step = step,
        .sources = &transfer->pass.schedule.sources.items[step->first_source],
        .layout = &transfer->scratch.layouts.items[index],
        .chunk = transfer->tick - step->lag,
        .span = stripe_at(&step->stripe, transfer->tick - step->lag),
    };

    if (run.span.count == 0)
        return OUTCOME_DONE;
    if (!transfer->step_begun)
        locate_sources(&run);
    transfer->step_begun = true;

    outcome result = receive_all(&run, fault);
    if (result == OUTCOME_DONE && step->overwrites_sent && transfer->sends.count > 0)
        result = OUTCOME_WAITING;
    if (result == OUTCOME_DONE)
        result = deliver(&run, fault);
    if (result == OUTCOME_DONE) {
        release_sources(&run);
        transfer->step_begun = false;
        transfer->moved = true;
    }
    return result;
}

/* Ticks */

static bool flush(transfer *self, roundel_fault *fault)
{
    if (self->sends.count == 0)
        return true;

    self->has_streamed = true;
    int64_t sent = send_queue_flush(&self->sends, self->routes, self->channel, fault);
    self->moved |= sent > 0;
    return sent >= 0;
}

static void save_chunk(const transfer *self)
{
    span chunk = stripe_at(&self->pass.chunks, self->tick);
    int64_t unit = (int64_t)self->pass.reducer.forms[FORM_RAW].bytes;

    backup_save(self->pass.backup, (span){chunk.start * unit, chunk.count * unit});
}

/* The next tick then goes on with its sum, since its send is done. */
static swap_result swap(transfer *self)
{
    swap_result result = swap_chunks(&self->pass, self->routes, self->channel, self->tick,
                                     self->swap_factor, &self->sent_bytes);

    if (result == SWAP_DONE) {
        self->tick++;
        self->step_begun = false;
        self->moved = true;
    }
    return result;
}

static outcome run_tick(transfer *self, roundel_fault *fault)
{
    const schedule *schedule = &self->pass.schedule;

    /* This tick reuses the buffers of an earlier one. */
    if (!send_queue_has_sent(&self->sends, self->tick - schedule_buffers(schedule)))
        return OUTCOME_WAITING;
    if (self->pass.backup != NULL && !self->tick_begun)
        save_chunk(self);
    self->tick_begun = true;

    for (; self->position < schedule->order.count; self->position++) {
        swap_result swapped =
            self->swap_factor != 0 && self->position == SWAP_SUM_STEP ? swap(self) : SWAP_UNFIT;
        if (swapped != SWAP_UNFIT)
            return swapped == SWAP_DONE ? OUTCOME_DONE : OUTCOME_WAITING;

        size_t queued = self->sends.count;
        outcome result = run_step(self, schedule->order.items[self->position], fault);

        if (result != OUTCOME_DONE)
            return result;
        if (self->sends.count > queued && !flush(self, fault))
            return OUTCOME_BROKEN;
    }
    self->position = 0;
    self->tick_begun = false;
    self->tick++;
    self->moved = true;
    return OUTCOME_DONE;
}

outcome transfer_advance(transfer *self, roundel_fault *fault)
{
    int64_t ticks = self->pass.schedule.ticks;

    if (!flush(self, fault) || (self->tick < ticks && run_tick(self, fault) == OUTCOME_BROKEN))
        return OUTCOME_BROKEN;

    /* Other lanes may share the channel, so a pass waits for a flush only if it needs one. */
    bool is_done = self->tick == ticks && self->sends.count == 0 &&
                   (!self->has_streamed || routes_have_flushed(self->routes, self->channel));
    return is_done ? OUTCOME_DONE : OUTCOME_WAITING;
}
