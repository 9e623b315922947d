/* Collectives in which each byte has one destination, and goes straight there. */
#include "algorithms.h"
#include "macros.h"

/* Below this, a message over a stream is mostly overhead. */
enum {
    SMALLEST_CHUNK = 16 << 10
};

/* Each rank starts with its next neighbour, so that they do not all send to one at once. */
static int member_after(const team *team, int distance)
{
    return (team->index + distance) % team->size;
}

void reduce_scatter_directly(schedule *out, const workload *work, const int64_t *bounds)
{
    const team *team = work->team;
    form sent = work->reducer->first_hop;

    for (int distance = 1; distance < team->size; distance++) {
        int to = member_after(team, distance);
        stripe theirs = workload_chunks(work, span_between(bounds, to, to + 1), sent, team->size);

        schedule_send(out, 0, theirs, from_input(FORM_RAW), sent, team->members[to]);
    }

    span share = span_between(bounds, team->index, team->index + 1);
    stripe chunks = workload_chunks(work, share, sent, team->size);
    source own = schedule_convert(out, 1, chunks, from_input(FORM_RAW), sent);
    source result =
        schedule_begin_result(out, (step){.lag = 1, .stripe = chunks}, work->reducer->last_hop);

    for (int i = 0; i < team->size; i++)
        schedule_source(out, i == team->index ? own : from_peer(team->members[i], sent));
    schedule_end_result(out, result);
}

void exchange_directly(schedule *out, const workload *work, const span *sent, const span *received)
{
    const team *team = work->team;
    int64_t tick = (int64_t)work->tick_bytes;
    int64_t most = MIN(MAX(tick / team->size, SMALLEST_CHUNK), tick / team->largest_host);

    for (int distance = 1; distance < team->size; distance++) {
        int to = member_after(team, distance);

        if (sent[to].count > 0)
            schedule_send(out, 0, stripe_over(sent[to], most), from_input(FORM_FINAL), FORM_FINAL,
                          team->members[to]);
    }
    schedule_keep(out, 0, stripe_over(sent[team->index], most), from_input(FORM_FINAL));
    for (int distance = team->size - 1; distance > 0; distance--) {
        int from = member_after(team, distance);

        if (received[from].count > 0)
            schedule_keep(out, 1, stripe_over(received[from], most),
                          from_peer(team->members[from], FORM_FINAL));
    }
}
