/* The classic ring all-reduce, in which a rank talks to its two neighbours alone.
 *
 * Each part goes round once and gathers the ranks' inputs, then once more with the result. Where
 * it starts depends on its place in the chunk, and so does the order of its sum. */
#include "algorithms.h"

void allreduce_by_ring(schedule *out, const workload *work)
{
    const team *team = work->team;
    const reducer *reducer = work->reducer;
    int size = team->size;
    int place = team->host_starts[team->place.host] + team->place.local;
    int next = team->members[team->by_host[(place + 1) % size]];
    int previous = team->members[team->by_host[(place + size - 1) % size]];
    int last_hop = 2 * (size - 1);
    stripe chunks = workload_chunks(work, work->elements, FORM_PARTIAL, 2);
    source value = {0};

    for (int hop = 0; hop <= last_hop; hop++) {
        stripe part = stripe_part(chunks, (place + 2 * size - hop) % size, size);
        step passing = {.stripe = part, .result = hop == 0 ? reducer->first_hop : FORM_PARTIAL};
        form arriving = value.form;
        bool final = hop >= size - 1;
        source own = from_input(FORM_RAW);

        if (hop < size)
            own = schedule_convert(out, 0, part, own, reducer->first_hop);
        value = final ? schedule_begin_result(out, passing, reducer->last_hop)
                      : schedule_step(out, passing);
        if (hop > 0)
            schedule_source(out, from_peer(previous, arriving));
        if (hop < size)
            schedule_source(out, own);
        if (hop < last_hop)
            schedule_target(out, next);
        if (final)
            schedule_end_result(out, value);
    }
}
