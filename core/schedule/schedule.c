#include "schedule.h"

#include <stdlib.h>

#include "macros.h"

/* Cuts fall on multiples of this many elements: a cache line of float32. */
enum {
    GRAIN = 16
};

void schedule_reset(schedule *self)
{
    self->steps.count = 0;
    self->sources.count = 0;
    self->targets.count = 0;
    self->order.count = 0;
    self->ticks = 0;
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

static int compare_steps(const void *left, const void *right, void *context)
{
    const step *steps = context;
    int a = *(const int *)left;
    int b = *(const int *)right;

    return steps[a].lag != steps[b].lag ? steps[a].lag - steps[b].lag : a - b;
}

static int64_t chunks_in(const stripe *stripe)
{
    int64_t reach = stripe->limit - stripe->first.start;

    return reach > 0 && stripe->first.count > 0 ? DIVIDE_UP(reach, stripe->stride) : 0;
}

bool schedule_seal(schedule *self)
{
    step *steps = self->steps.items;
    bool sorted = true;

    if (self->failed)
        return false;
    for (size_t i = 0; i < self->steps.count; i++) {
        int64_t end = steps[i].lag + chunks_in(&steps[i].stripe);

        self->ticks = MAX(self->ticks, end);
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
        int64_t chunks = DIVIDE_UP(whole.count, MAX(most / GRAIN * GRAIN, GRAIN));

        chunk = ROUND_UP(DIVIDE_UP(whole.count, chunks), GRAIN);
    }
    return (stripe){{whole.start, chunk}, chunk, whole.start + whole.count};
}

stripe stripe_part(stripe whole, int part, int parts)
{
    int64_t grains = DIVIDE_UP(whole.first.count, GRAIN);
    int64_t begin = MIN(grains * part / parts * GRAIN, whole.first.count);
    int64_t end = MIN(grains * (part + 1) / parts * GRAIN, whole.first.count);

    whole.first = (span){whole.first.start + begin, end - begin};
    return whole;
}
