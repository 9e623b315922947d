#include "schedule.h"

#include <stdlib.h>

#include "macros.h"

/* Cuts fall on multiples of this many elements: a cache line of bytes, or of float32. */
enum {
    CHUNK_GRAIN = 64,
    GRAIN = 16
};

void schedule_reset(schedule *self)
{
    self->steps.count = 0;
    self->sources.count = 0;
    self->targets.count = 0;
    self->order.count = 0;
    self->slack = 0;
    self->ticks = 0;
    self->reach = 0;
    self->failed = false;
}

void schedule_free(schedule *self)
{
    free(self->steps.items);
    free(self->sources.items);
    free(self->targets.items);
    free(self->order.items);
}

source schedule_step(schedule *self, step step)
{
    int index = (int)self->steps.count;

    step.first_source = (int)self->sources.count;
    step.first_target = (int)self->targets.count;
    self->failed |= !array_push(&self->steps, step) || !array_push(&self->order, index);
    return (source){FROM_STEP, index, step.result};
}

void schedule_source(schedule *self, source from)
{
    self->failed |= !array_push(&self->sources, from);
    if (self->failed)
        return;
    array_last(&self->steps)->source_count++;
    if (from.origin == FROM_STEP)
        self->steps.items[from.index].held = true;
}

void schedule_target(schedule *self, int rank)
{
    self->failed |= !array_push(&self->targets, rank);
    if (!self->failed)
        array_last(&self->steps)->target_count++;
}

source schedule_convert(schedule *self, int lag, stripe stripe, source value, form form)
{
    if (value.form == form)
        return value;

    source converted = schedule_step(self, (step){.lag = lag, .stripe = stripe, .result = form});
    schedule_source(self, value);
    return converted;
}

void schedule_send(schedule *self, int lag, stripe stripe, source value, form form, int rank)
{
    schedule_step(self, (step){.lag = lag, .stripe = stripe, .result = form});
    schedule_source(self, value);
    schedule_target(self, rank);
}

void schedule_keep(schedule *self, int lag, stripe stripe, source value)
{
    schedule_step(self,
                  (step){.lag = lag, .stripe = stripe, .result = FORM_FINAL, .to_output = true});
    schedule_source(self, value);
}

source schedule_begin_result(schedule *self, step step, form last_hop)
{
    step.result = last_hop;
    step.to_output = last_hop == FORM_FINAL;
    return schedule_step(self, step);
}

void schedule_end_result(schedule *self, source result)
{
    if (result.form != FORM_FINAL && !self->failed) {
        const step *holder = &self->steps.items[result.index];

        schedule_keep(self, holder->lag, holder->stripe, result);
    }
}

static int compare_steps(const void *left, const void *right, void *context)
{
    const step *steps = context;
    int a = *(const int *)left;
    int b = *(const int *)right;

    return steps[a].lag != steps[b].lag ? steps[a].lag - steps[b].lag : a - b;
}

int64_t stripe_chunks(const stripe *self)
{
    int64_t left = self->limit - self->first.start;

    return left > 0 && self->first.count > 0 ? DIVIDE_UP(left, self->stride) : 0;
}

bool schedule_seal(schedule *self)
{
    step *steps = self->steps.items;
    bool sorted = true;

    if (self->failed)
        return false;
    for (size_t i = 0; i < self->steps.count; i++) {
        int64_t end = steps[i].lag + stripe_chunks(&steps[i].stripe);
        int64_t chunks_back = MIN(steps[i].lag + 1, end - steps[i].lag);

        self->ticks = MAX(self->ticks, end);
        self->reach = MAX(self->reach, chunks_back * steps[i].stripe.stride);
        sorted &= i == 0 || steps[i - 1].lag <= steps[i].lag;
    }
    if (!sorted)
        qsort_r(self->order.items, self->order.count, sizeof(int), compare_steps, steps);
    return true;
}

stripe stripe_over(span whole, int64_t most)
{
    int64_t chunk = whole.count;

    if (chunk > most) {
        int64_t chunks = DIVIDE_UP(whole.count, MAX(most / CHUNK_GRAIN, 1) * CHUNK_GRAIN);

        chunk = ROUND_UP(DIVIDE_UP(whole.count, chunks), CHUNK_GRAIN);
    }
    return (stripe){{whole.start, chunk}, chunk, whole.start + whole.count};
}

stripe stripe_between(stripe whole, int64_t from, int64_t to, int64_t parts)
{
    int64_t grains = DIVIDE_UP(whole.first.count, GRAIN);
    int64_t begin = MIN(grains * from / parts * GRAIN, whole.first.count);
    int64_t end = MIN(grains * to / parts * GRAIN, whole.first.count);

    whole.first = (span){whole.first.start + begin, end - begin};
    return whole;
}

stripe stripe_part(stripe whole, int part, int parts)
{
    return stripe_between(whole, part, part + 1, parts);
}
