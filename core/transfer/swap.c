#include "swap.h"

#include "kernels/float_mode.h"
#include "kernels/streams.h"

static bool has_swap_steps(const schedule *schedule)
{
    if (schedule->steps.count != SWAP_STEPS || schedule->targets.count != 1 ||
        schedule->sources.count != 3)
        return false;

    const step *send = &schedule->steps.items[SWAP_SEND_STEP];
    const step *sum = &schedule->steps.items[SWAP_SUM_STEP];
    const source *sources = schedule->sources.items;
    const source *theirs = &sources[sources[1].origin == FROM_PEER ? 1 : 2];
    const source *own = &sources[sources[1].origin == FROM_PEER ? 2 : 1];

    return send->lag == sum->lag && send->target_count == 1 && send->result == FORM_RAW &&
           sources[0].origin == FROM_INPUT && sum->source_count == 2 && sum->to_output &&
           own->origin == FROM_INPUT && theirs->origin == FROM_PEER && theirs->form == FORM_RAW &&
           theirs->index == schedule->targets.items[0] &&
           send->stripe.first.start == sum->stripe.first.start;
}

double swap_factor_of(const pass *pass, const routes *routes)
{
    bool fits = !pass->schedule.failed && has_swap_steps(&pass->schedule) &&
                route_is_mapped(routes_to(routes, pass->schedule.targets.items[0])) &&
                !pass->input.has_holes && !pass->output.has_holes && !pass->output_is_cold;

    return fits ? reducer_refill_factor(&pass->reducer) : 0;
}

/* A place in a view, which moves forwards. */
typedef struct cursor {
    const segment *segment;
    int64_t position;
} cursor;

static cursor cursor_at(const view *view, int64_t position)
{
    return (cursor){view_segment_from(view, position), position};
}

/* Lowers `*bytes` to what is contiguous there. */
static char *cursor_find(cursor *self, int64_t offset, int64_t *bytes)
{
    int64_t position = self->position + offset;

    while (position >= self->segment->end)
        self->segment++;
    *bytes = MIN(*bytes, self->segment->end - position);
    return self->segment->data + (position - self->segment->start);
}

/* The last chunk may be the shorter. Spans are in bytes. */
static void sum_and_refill(const pass *pass, char *message, span summed, span sent, double factor)
{
    const arithmetic *math = pass->reducer.math;
    int shift = __builtin_ctzll(math->accumulator_bytes);
    cursor output = cursor_at(&pass->output, summed.start);
    cursor input = cursor_at(&pass->input, summed.start);
    cursor next = cursor_at(&pass->input, sent.start);
    uint64_t mode = float_mode_enter();

    for (int64_t done = 0, bytes; done < summed.count; done += bytes) {
        bytes = (done < sent.count ? sent.count : summed.count) - done;

        char *out = cursor_find(&output, done, &bytes);
        const char *own = cursor_find(&input, done, &bytes);
        if (done < sent.count) {
            const char *following = cursor_find(&next, done, &bytes);

            for (streams at = streams_over((size_t)bytes); streams_next(&at);) {
                math->sum_and_refill(out + at.offset, message + done + at.offset, own + at.offset,
                                     following + at.offset, at.bytes >> shift, factor);
            }
        } else {
            math->sum_pair(out, NULL, message + done, own, (size_t)bytes >> shift, factor);
        }
    }
    float_mode_leave(mode);
}

static span chunk_in_bytes(const pass *pass, int64_t chunk)
{
    span elements = stripe_at(&pass->schedule.steps.items[SWAP_SEND_STEP].stripe, chunk);
    int64_t width = (int64_t)pass->reducer.forms[FORM_RAW].bytes;

    return (span){elements.start * width, elements.count * width};
}

swap_result swap_chunks(const pass *pass, const routes *routes, int channel, int64_t chunk,
                        double factor, uint64_t *sent_bytes)
{
    const route *local = &routes->by[ROUTE_LOCAL];
    const mapping *mapping = local->transport->mapping;
    int peer = pass->schedule.targets.items[0];
    span sent = chunk_in_bytes(pass, chunk + 1);
    const void *message;
    roundel_fault unused;

    if (sent.count == 0)
        return SWAP_UNFIT;

    int found = mapping->peek(local->link, peer, channel, &message, &unused);
    if (found == 0)
        return SWAP_WAITING;
    if (found < 0 || !mapping->reuse(local->link, peer, channel, (size_t)sent.count))
        return SWAP_UNFIT;
    sum_and_refill(pass, (char *)message, chunk_in_bytes(pass, chunk), sent, factor);
    mapping->commit(local->link, &peer, 1, channel, (size_t)sent.count);
    *sent_bytes += (uint64_t)sent.count;
    return SWAP_DONE;
}
