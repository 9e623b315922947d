#include "scratch.h"

#include <stdlib.h>

#include "macros.h"

void scratch_free(scratch *self)
{
    free(self->layouts.items);
    free(self->memory);
}

static size_t room_for(const pass *pass, const step *step, form form)
{
    return ROUND_UP((size_t)step->stripe.first.count * pass->reducer.forms[form].bytes, CACHE_LINE);
}

/* Returns how many are mapped. */
static int put_mapped_targets_first(pass *pass, const routes *routes, const step *step)
{
    int *targets = pass->schedule.targets.items;
    int mapped = step->first_target;

    for (int i = step->first_target; i < step->first_target + step->target_count; i++) {
        int peer = targets[i];

        if (route_is_mapped(routes_to(routes, peer))) {
            targets[i] = targets[mapped];
            targets[mapped++] = peer;
        }
    }
    return mapped - step->first_target;
}

static size_t room_for_arrivals(const pass *pass, const routes *routes, const step *step)
{
    const source *sources = &pass->schedule.sources.items[step->first_source];
    size_t bytes = 0;

    for (int i = 0; i < step->source_count; i++) {
        if (sources[i].origin == FROM_PEER && !route_is_mapped(routes_to(routes, sources[i].index)))
            bytes += room_for(pass, step, sources[i].form);
    }
    return bytes;
}

/* Returns the scratch memory that the steps need. */
static size_t lay_out_steps(scratch *self, pass *pass, const routes *routes)
{
    const schedule *schedule = &pass->schedule;
    size_t offset = 0;

    for (size_t i = 0; i < schedule->steps.count; i++) {
        size_t arriving = room_for_arrivals(pass, routes, &schedule->steps.items[i]);

        offset = MAX(offset, arriving);
    }
    for (size_t i = 0; i < schedule->steps.count; i++) {
        const step *step = &schedule->steps.items[i];
        step_layout layout = {put_mapped_targets_first(pass, routes, step), offset, 0};

        if (step->held || layout.mapped_targets < step->target_count)
            layout.buffer_bytes = room_for(pass, step, step->result);
        offset += (size_t)schedule_buffers(schedule) * layout.buffer_bytes;
        self->layouts.items[i] = layout;
    }
    return offset;
}

bool scratch_reserve(scratch *self, size_t bytes)
{
    if (bytes <= self->bytes)
        return true;
    free(self->memory);
    self->memory = aligned_alloc(CACHE_LINE, bytes);
    self->bytes = self->memory != NULL ? bytes : 0;
    return self->memory != NULL;
}

/* What a step writes is read within the schedule's reach, and is sent two ticks later at most. */
static size_t spill_needed(const pass *pass)
{
    if (!pass->output.has_holes)
        return 0;
    return ROUND_UP(3 * (size_t)pass->schedule.reach * pass->reducer.forms[FORM_FINAL].bytes,
                    CACHE_LINE);
}

bool scratch_lay_out(scratch *self, pass *pass, const routes *routes)
{
    if (!array_reserve(&self->layouts, pass->schedule.steps.count))
        return false;

    size_t buffers = lay_out_steps(self, pass, routes);
    size_t spill = spill_needed(pass);

    if (!scratch_reserve(self, buffers + spill))
        return false;
    if (spill > 0) {
        pass->output.spill = self->memory + buffers;
        pass->output.spill_bytes = (int64_t)spill;
    }
    return true;
}
