/* Data is touched as few times as it can be. Shared memory is computed from and into directly, and
 * a stream reads and writes the tensors themselves wherever their bytes are what travels. */
#include "step.h"

#include "macros.h"
#include "uncached.h"

/* One step, on one chunk. */
typedef struct job {
    transfer *transfer;
    pass *pass;
    const step *step;
    const source *sources;
    const step_layout *layout;
    int64_t chunk;
    span span;
} job;

static io_cursor in_memory(const job *job, const char *data, form form)
{
    int64_t width = (int64_t)job->pass->reducer.forms[form].bytes;

    return (io_cursor){.data = (char *)data, .end = job->span.count * width};
}

static io_cursor in_view(const job *job, view *view, form form)
{
    int64_t width = (int64_t)job->pass->reducer.forms[form].bytes;

    return (io_cursor){.view = view,
                       .start = job->span.start * width,
                       .end = (job->span.start + job->span.count) * width};
}

static bool is_scattered(io_cursor whole)
{
    return whole.view != NULL &&
           view_is_scattered(whole.view, whole.start, whole.end - whole.start);
}

static char *buffer_of(const job *job, const step_layout *owner)
{
    return job->transfer->scratch + owner->buffer_offset +
           (size_t)(job->chunk & 1) * owner->buffer_bytes;
}

static bool only_forwards(const job *job)
{
    return job->step->source_count == 1 && job->sources[0].form == job->step->result;
}

/* Sources */

static io_cursor held_by_step(const job *job, source from)
{
    const step *holder = &job->pass->schedule.steps.items[from.index];
    int64_t skipped = job->step->stripe.first.start - holder->stripe.first.start;
    const char *buffer = buffer_of(job, &job->transfer->layouts.items[from.index]);

    return in_memory(job, buffer + (size_t)skipped * job->pass->reducer.forms[from.form].bytes,
                     from.form);
}

static arrival expect_from_peer(const job *job, source from, size_t *scratch_used)
{
    if (route_is_mapped(routes_to(job->transfer->routes, from.index)))
        return (arrival){in_memory(job, NULL, from.form), .mapped = true};

    io_cursor direct = in_view(job, &job->pass->output, from.form);
    if (only_forwards(job) && job->step->to_output && !is_scattered(direct))
        return (arrival){.cursor = direct};

    io_cursor staged = in_memory(job, job->transfer->scratch + *scratch_used, from.form);
    *scratch_used += ROUND_UP((size_t)staged.end, CACHE_LINE);
    return (arrival){.cursor = staged};
}

static void locate_sources(const job *job)
{
    size_t scratch_used = 0;

    for (int i = 0; i < job->step->source_count; i++) {
        source from = job->sources[i];
        arrival *to = &job->transfer->arrivals.items[i];

        if (from.origin == FROM_PEER)
            *to = expect_from_peer(job, from, &scratch_used);
        else if (from.origin == FROM_STEP)
            *to = (arrival){.cursor = held_by_step(job, from)};
        else if (from.origin == FROM_INPUT)
            *to = (arrival){.cursor = in_view(job, &job->pass->input, from.form)};
        else
            *to = (arrival){.cursor = in_view(job, &job->pass->output, from.form)};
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
static outcome receive_all(const job *job, roundel_fault *fault)
{
    outcome worst = OUTCOME_DONE;

    for (int i = 0; i < job->step->source_count && worst != OUTCOME_BROKEN; i++) {
        if (job->sources[i].origin == FROM_PEER) {
            outcome result = receive(job->transfer, &job->transfer->arrivals.items[i],
                                     job->sources[i].index, fault);
            worst = MIN(worst, result);
        }
    }
    return worst;
}

static void release_sources(const job *job)
{
    const route *local = &job->transfer->routes->by[ROUTE_LOCAL];

    for (int i = 0; i < job->step->source_count; i++) {
        if (job->transfer->arrivals.items[i].mapped)
            local->transport->mapping->release(local->link, job->sources[i].index,
                                               job->transfer->channel);
    }
}

/* The result */

/* The element `done` places into the span. Lowers `*count` to what is contiguous there. */
static char *element_of(const job *job, const io_cursor *where, form form, int64_t done,
                        int64_t *count)
{
    int64_t width = (int64_t)job->pass->reducer.forms[form].bytes;

    if (where->view == NULL)
        return where->data + done * width;

    int64_t bytes = *count * width;
    char *data = view_find(where->view, (job->span.start + done) * width, &bytes);
    if (bytes < *count * width)
        *count = bytes / width;
    return data;
}

/* The output, the step's buffer and a mapped message, or some of them. */
typedef struct destinations {
    io_cursor items[3];
    bool is_uncached[3];
    int count;
} destinations;

static void compute(const job *job, const destinations *to)
{
    const step *step = job->step;
    operand *operands = job->transfer->operands.items;
    sinks sinks = {0};
    int64_t count;

    for (int64_t done = 0; done < job->span.count; done += count) {
        count = job->span.count - done;
        for (int i = 0; i < step->source_count; i++) {
            const io_cursor *where = &job->transfer->arrivals.items[i].cursor;
            form form = job->sources[i].form;

            operands[i] = (operand){element_of(job, where, form, done, &count), form};
        }
        sinks.count = sinks.uncached_count = 0;
        for (int i = 0; i < to->count; i++) {
            *(to->is_uncached[i] ? &sinks.uncached[sinks.uncached_count++]
                                 : &sinks.cached[sinks.count++]) =
                element_of(job, &to->items[i], step->result, done, &count);
        }
        reducer_run(&job->pass->reducer, operands, step->source_count, step->result, &sinks,
                    (size_t)count);
    }
    if (sinks.uncached_count > 0)
        uncached_finish();
}

/* Finds the result in memory that stays as it is until the streams have taken it. */
static bool find_lendable(const job *job, io_cursor *out)
{
    const step *step = job->step;
    source from = job->sources[0];

    if (step->to_output)
        *out = in_view(job, &job->pass->output, step->result);
    else if (only_forwards(job) && from.origin != FROM_PEER)
        *out = job->transfer->arrivals.items[0].cursor;
    else
        return false;

    if (!step->to_output && from.origin == FROM_STEP)
        return job->pass->schedule.steps.items[from.index].lag == step->lag;
    return !is_scattered(*out);
}

static void count_sent(transfer *transfer, const int *targets, int count, size_t bytes)
{
    for (int i = 0; i < count; i++) {
        transfer->sent_bytes += bytes;
        transfer->network_bytes += routes_is_near(transfer->routes, targets[i]) ? 0 : bytes;
    }
}

static outcome deliver(const job *job, roundel_fault *fault)
{
    transfer *transfer = job->transfer;
    const step *step = job->step;
    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    const int *targets = &job->pass->schedule.targets.items[step->first_target];
    int mapped = job->layout->mapped_targets;
    size_t bytes = (size_t)job->span.count * job->pass->reducer.forms[step->result].bytes;
    destinations to = {0};
    io_cursor streamed = {0};

    if (step->to_output) {
        to.is_uncached[to.count] = job->pass->output_is_cold;
        to.items[to.count++] = in_view(job, &job->pass->output, step->result);
    }
    if (step->held || (mapped < step->target_count && !find_lendable(job, &streamed)))
        to.items[to.count++] = streamed = in_memory(job, buffer_of(job, job->layout), step->result);
    if (mapped > 0) {
        mapped_room room;
        outcome result = local->transport->mapping->reserve(local->link, targets, mapped,
                                                            transfer->channel, bytes, &room, fault);
        if (result != OUTCOME_DONE)
            return result;
        to.is_uncached[to.count] = room.uncached;
        to.items[to.count++] = in_memory(job, room.data, step->result);
    }

    if (to.count > 0)
        compute(job, &to);
    if (mapped > 0)
        local->transport->mapping->commit(local->link, targets, mapped, transfer->channel, bytes);
    count_sent(transfer, targets, step->target_count, bytes);
    for (int i = mapped; i < step->target_count; i++) {
        transfer->sends.items[transfer->sends.count++] =
            (pending_send){streamed, targets[i], transfer->tick};
    }
    return OUTCOME_DONE;
}

outcome step_run(transfer *transfer, int index, roundel_fault *fault)
{
    const step *step = &transfer->pass.schedule.steps.items[index];
    job job = {
        .transfer = transfer,
        .pass = &transfer->pass,
        .step = step,
        .sources = &transfer->pass.schedule.sources.items[step->first_source],
        .layout = &transfer->layouts.items[index],
        .chunk = transfer->tick - step->lag,
        .span = stripe_at(&step->stripe, transfer->tick - step->lag),
    };

    if (job.span.count == 0)
        return OUTCOME_DONE;
    if (!transfer->step_begun)
        locate_sources(&job);
    transfer->step_begun = true;

    outcome result = receive_all(&job, fault);
    if (result == OUTCOME_DONE && step->overwrites_sent && transfer->sends.count > 0)
        result = OUTCOME_WAITING;
    if (result == OUTCOME_DONE)
        result = deliver(&job, fault);
    if (result == OUTCOME_DONE) {
        release_sources(&job);
        transfer->step_begun = false;
        transfer->moved = true;
    }
    return result;
}
