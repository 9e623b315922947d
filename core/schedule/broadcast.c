/* Broadcast down a tree of hosts. One rank speaks for each host, and passes every chunk on to the
 * hosts below and to the rest of its own, so a rank's whole schedule is one step. */
#include "algorithms.h"

/* Hosts are counted from the root's. */
static int leader_at(const team *team, team_place root, int distance)
{
    int host = (root.host + distance) % team->host_count;

    return team_rank_at(team, host, distance == 0 ? root.local : 0);
}

void broadcast_by_tree(schedule *out, const workload *work, int root, int fan_out, bool root_keeps)
{
    const team *team = work->team;
    team_place top = team_place_of(team, root);
    int host = team->place.host;
    int distance = (host - top.host + team->host_count) % team->host_count;

    schedule_step(out, (step){.stripe = workload_chunks(work, work->elements, FORM_FINAL, 1),
                              .result = FORM_FINAL,
                              .to_output = root_keeps || root != team->rank});
    if (leader_at(team, top, distance) != team->rank) {
        schedule_source(out, from_peer(leader_at(team, top, distance), FORM_FINAL));
        return;
    }

    if (distance == 0)
        schedule_source(out, from_input(FORM_FINAL));
    else
        schedule_source(out, from_peer(leader_at(team, top, (distance - 1) / fan_out), FORM_FINAL));
    for (int i = 1; i <= fan_out && distance * fan_out + i < team->host_count; i++)
        schedule_target(out, leader_at(team, top, distance * fan_out + i));
    for (int local = 0; local < team_host_size(team, host); local++) {
        if (local != team->place.local)
            schedule_target(out, team_rank_at(team, host, local));
    }
}
