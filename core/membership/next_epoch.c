#include "next_epoch.h"

#include <stdlib.h>

#include "slots.h"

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
    node admitted[MAX_MEMBERS];
    int count = joiners_list(waiting, next, now, admitted, MAX_MEMBERS - next->count);

    qsort(admitted, (size_t)count, sizeof *admitted, compare_launch_ranks);
    memcpy(next->nodes + next->count, admitted, (size_t)count * sizeof *admitted);
    next->count += count;
    slots_note_vacancies(last, next);
}

/* Rank 0 is the one that has got furthest, so that it can give the others its state. Without anyone
 * who has the state, the job is over. */
void next_epoch_choose(const membership *last, const member_report *reports, const joiners *waiting,
                       double now, membership *next)
{
    memcpy(next, last, offsetof(membership, nodes));
    next->epoch++;
    next->count = next->vacancy_count = next->has_evicted = 0;
    next->evicted = (node){0};
    for (int rank = 0; rank < last->count; rank++) {
        bool is_evicted = !reports[rank].is_present && !reports[rank].is_dead;

        if (is_evicted && next->evicted.id == 0)
            next->evicted = last->nodes[rank];
        next->has_evicted |= is_evicted && !reports[rank].is_harmless;
        next->has_state |= reports[rank].status->progress > 0;
        next->is_superseded |= reports[rank].status->is_superseded;
    }

    int furthest = find_furthest(reports, last->count, next);
    if (next->is_superseded || furthest < 0 ||
        (next->has_state && reports[furthest].status->progress == 0))
        return;

    next->nodes[next->count++] = last->nodes[furthest];
    for (int rank = 0; rank < last->count; rank++) {
        if (rank != furthest && stays(&reports[rank], next))
            next->nodes[next->count++] = last->nodes[rank];
    }
    next->first_newcomer = next->count;
    slots_note_vacancies(last, next);
    if (!next->has_evicted && waiting != NULL)
        admit(waiting, last, now, next);
}
