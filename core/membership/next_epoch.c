#include "next_epoch.h"

#include <stdlib.h>

static bool stays(const member_report *member, const membership *next)
{
    return member->is_present && !member->status->is_leaving &&
           (member->status->has_run || !next->has_evicted);
}

/* The one that stays and has got furthest, or -1. */
static int find_furthest(const member_report *reports, int count, const membership *next)
{
    int furthest = -1;

    for (int rank = 0; rank < count; rank++) {
        const member_status *status = reports[rank].status;

        if (stays(&reports[rank], next) && status->has_run &&
            (furthest < 0 || status->progress > reports[furthest].status->progress))
            furthest = rank;
    }
    return furthest;
}

static int compare_launch_ranks(const void *left, const void *right)
{
    int32_t a = ((const node *)left)->launch_rank;
    int32_t b = ((const node *)right)->launch_rank;

    return (a > b) - (a < b);
}

static void admit(const joiners *waiting, const membership *last, double now, membership *next)
{
    node *admitted = next->nodes + next->count;
    int count = joiners_list(waiting, last, now, admitted, MAX_MEMBERS - next->count);

    qsort(admitted, (size_t)count, sizeof *admitted, compare_launch_ranks);
    next->count += count;
}

/* Rank 0 is the one that has got furthest, so that it can give the others its state. Without anyone
 * who has the state, the job is over. */
void next_epoch_choose(const membership *last, const member_report *reports, const joiners *waiting,
                       double now, membership *next)
{
    memcpy(next, last, offsetof(membership, nodes));
    next->epoch++;
    next->count = next->has_evicted = 0;
    for (int rank = 0; rank < last->count; rank++) {
        next->has_evicted |= !reports[rank].is_present && !reports[rank].is_dead;
        next->has_state |= reports[rank].status->progress > 0;
    }

    int furthest = find_furthest(reports, last->count, next);
    if (furthest < 0 || (next->has_state && reports[furthest].status->progress == 0))
        return;

    next->nodes[next->count++] = last->nodes[furthest];
    for (int rank = 0; rank < last->count; rank++) {
        if (rank != furthest && stays(&reports[rank], next))
            next->nodes[next->count++] = last->nodes[rank];
    }
    if (!next->has_evicted && waiting != NULL)
        admit(waiting, last, now, next);
}
