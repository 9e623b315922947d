/* All-reduce with the fewest messages: one rank gets every input, and hands the result back. The
 * others' cores would stand idle meanwhile, so it is for ranks that have none of their own. */
#include "algorithms.h"

void allreduce_on_leader(schedule *out, const workload *work)
{
    const team *team = work->team;
    const reducer *reducer = work->reducer;
    form sent = reducer->first_hop;
    stripe chunks = workload_chunks(work, work->elements, sent, team->size);
    int leader = team->members[0];

    if (team->rank != leader) {
        schedule_send(out, 0, chunks, from_input(FORM_RAW), sent, leader);
        schedule_keep(out, 1, chunks, from_peer(leader, reducer->last_hop));
        return;
    }

    source own = schedule_convert(out, 0, chunks, from_input(FORM_RAW), sent);
    source result = schedule_begin_result(out, (step){.stripe = chunks}, reducer->last_hop);
    schedule_source(out, own);
    for (int i = 1; i < team->size; i++) {
        schedule_source(out, from_peer(team->members[i], sent));
        schedule_target(out, team->members[i]);
    }
    schedule_end_result(out, result);
}
