/* The classic ring all-reduce, in which a rank talks to its two neighbours alone.
 *
 * Each part goes round once and gathers the ranks' inputs, then once more with the result. Where
 * it starts depends on its place in the chunk, and so does the order of its sum. */
#include "algorithms.h"

void allreduce_by_ring(schedule *out, const workload *work)
{
    const team *team = work->team;
    int size = team->size;
    int index = team->host_starts[team->seat.host] + team->seat.local;
    int next = team->ranks[(index + 1) % size];
    int previous = team->ranks[(index + size - 1) % size];
    int last_hop = 2 * (size - 1);
    stripe chunks = workload_chunks(work, FORM_PARTIAL, 2);
    form arriving = FORM_RAW;

    for (int hop = 0; hop <= last_hop; hop++) {
        stripe part = stripe_part(chunks, (index + 2 * size - hop) % size, size);
        bool final = hop >= size - 1;
        form result = hop == 0 ? FORM_RAW : FORM_PARTIAL;

        if (final)
            result = FORM_FINAL;
        schedule_step(out, (step){.stripe = part, .result = result, .to_output = final});
        if (hop > 0)
            schedule_source(out, from_peer(previous, arriving));
        if (hop < size)
            schedule_source(out, from_input(FORM_RAW));
        if (hop < last_hop)
            schedule_target(out, next);
        arriving = result;
    }
}
