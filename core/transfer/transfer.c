#include "transfer.h"

#include <stdlib.h>

#include "macros.h"
#include "step.h"

void transfer_free(transfer *self)
{
    schedule_free(&self->pass.schedule);
    view_free(&self->pass.input);
    view_free(&self->pass.output);
    free(self->layouts.items);
    free(self->arrivals.items);
    free(self->operands.items);
    free(self->sends.items);
    free(self->scratch);
}

pass *transfer_prepare(transfer *self)
{
    schedule_reset(&self->pass.schedule);
    view_reset(&self->pass.input);
    view_reset(&self->pass.output);
    self->pass.output_is_cold = false;
    return &self->pass;
}

static size_t room_for(const transfer *self, const step *step, form form)
{
    return ROUND_UP((size_t)step->stripe.first.count * self->pass.reducer.forms[form].bytes,
                    CACHE_LINE);
}

/* Returns how many are mapped. */
static int put_mapped_targets_first(transfer *self, const step *step)
{
    int *targets = self->pass.schedule.targets.items;
    int mapped = step->first_target;

    for (int i = step->first_target; i < step->first_target + step->target_count; i++) {
        int peer = targets[i];

        if (route_is_mapped(routes_to(self->routes, peer))) {
            targets[i] = targets[mapped];
            targets[mapped++] = peer;
        }
    }
    return mapped - step->first_target;
}

static size_t room_for_arrivals(const transfer *self, const step *step)
{
    const source *sources = &self->pass.schedule.sources.items[step->first_source];
    size_t bytes = 0;

    for (int i = 0; i < step->source_count; i++) {
        if (sources[i].origin == FROM_PEER &&
            !route_is_mapped(routes_to(self->routes, sources[i].index)))
            bytes += room_for(self, step, sources[i].form);
    }
    return bytes;
}

/* Returns the scratch memory that the steps need. */
static size_t lay_out_steps(transfer *self)
{
    const schedule *schedule = &self->pass.schedule;
    size_t offset = 0;

    for (size_t i = 0; i < schedule->steps.count; i++) {
        size_t arriving = room_for_arrivals(self, &schedule->steps.items[i]);

        offset = MAX(offset, arriving);
    }
    for (size_t i = 0; i < schedule->steps.count; i++) {
        const step *step = &schedule->steps.items[i];
        step_layout fit = {put_mapped_targets_first(self, step), offset, 0};

        if (step->held || fit.mapped_targets < step->target_count)
            fit.buffer_bytes = room_for(self, step, step->result);
        offset += 2 * fit.buffer_bytes;
        self->layouts.items[i] = fit;
    }
    return offset;
}

static bool reserve_scratch(transfer *self, size_t bytes)
{
    if (bytes <= self->scratch_bytes)
        return true;
    free(self->scratch);
    self->scratch = aligned_alloc(CACHE_LINE, bytes);
    self->scratch_bytes = self->scratch != NULL ? bytes : 0;
    return self->scratch != NULL;
}

/* What a step writes is read within the schedule's reach, and is sent two ticks later at most. */
static size_t spill_needed(const pass *pass)
{
    if (!pass->output.has_holes)
        return 0;
    return ROUND_UP(3 * (size_t)pass->schedule.reach * pass->reducer.forms[FORM_FINAL].bytes,
                    CACHE_LINE);
}

static bool lay_out_scratch(transfer *self)
{
    size_t buffers = lay_out_steps(self);
    size_t spill = spill_needed(&self->pass);

    if (!reserve_scratch(self, buffers + spill))
        return false;
    if (spill > 0) {
        self->pass.output.spill = self->scratch + buffers;
        self->pass.output.spill_bytes = (int64_t)spill;
    }
    return true;
}

bool transfer_start(transfer *self)
{
    schedule *schedule = &self->pass.schedule;

    self->tick = 0;
    self->position = 0;
    self->step_begun = false;
    return schedule_seal(schedule) && array_reserve(&schedule->targets, 1) &&
           array_reserve(&self->layouts, schedule->steps.count) &&
           array_reserve(&self->arrivals, schedule->sources.count) &&
           array_reserve(&self->operands, schedule->sources.count) &&
           array_reserve(&self->sends, 2 * schedule->targets.count) && lay_out_scratch(self);
}

static bool flush(transfer *self, roundel_fault *fault)
{
    if (self->sends.count == 0)
        return true;

    int64_t sent = send_queue_flush(&self->sends, self->routes, self->channel, fault);
    self->moved |= sent > 0;
    return sent >= 0;
}

static outcome run_tick(transfer *self, roundel_fault *fault)
{
    const schedule *schedule = &self->pass.schedule;

    /* This tick reuses the buffers of the one before last. */
    if (!send_queue_has_sent(&self->sends, self->tick - 2))
        return OUTCOME_WAITING;

    for (; self->position < schedule->order.count; self->position++) {
        size_t queued = self->sends.count;
        outcome result = step_run(self, schedule->order.items[self->position], fault);

        if (result != OUTCOME_DONE)
            return result;
        if (self->sends.count > queued && !flush(self, fault))
            return OUTCOME_BROKEN;
    }
    self->position = 0;
    self->tick++;
    self->moved = true;
    return OUTCOME_DONE;
}

outcome transfer_advance(transfer *self, roundel_fault *fault)
{
    int64_t ticks = self->pass.schedule.ticks;

    if (!flush(self, fault) || (self->tick < ticks && run_tick(self, fault) == OUTCOME_BROKEN))
        return OUTCOME_BROKEN;

    bool done = self->tick == ticks && self->sends.count == 0 &&
                routes_have_flushed(self->routes, self->channel);
    return done ? OUTCOME_DONE : OUTCOME_WAITING;
}
