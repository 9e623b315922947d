#include "creation.h"

#include "bootstrap/leftovers.h"
#include "slots.h"

/* First ranks that come later than this after the one before are admitted like any newcomer. */
static const double straggler_seconds = 5;

/* A job notices a vanished host at the timeout, and then has to announce itself. */
static double longest_silence(const consensus *state)
{
    return state->timeout + 2 * SLOWEST_ANNOUNCEMENT_SECONDS;
}

int creation_count_present(const consensus *state)
{
    return 1 + joiners_list(&state->joiners, NULL, state->now, NULL, MAX_MEMBERS - 1);
}

bool creation_knows_of_job(const consensus *state)
{
    return state->now - state->job_heard_at < longest_silence(state);
}

static bool has_every_slot(const consensus *state, int size)
{
    node waiting[MAX_MEMBERS];
    int count = joiners_list(&state->joiners, NULL, state->now, waiting, MAX_MEMBERS);
    int filled = 1;

    for (int i = 0; i < count; i++)
        filled += node_has_slot(&waiting[i]);
    return filled >= size;
}

/* With a new process in every slot, whoever else claims one is left over from an earlier job. Only
 * latecomers could still be running this one. */
static bool has_all_and_no_job(const consensus *state, const creation_rules *rules)
{
    return state->now - rules->listening_since >= 2 * ANNOUNCEMENT_SECONDS &&
           (!creation_knows_of_job(state) || slots_hold_all_members(&state->members)) &&
           has_every_slot(state, rules->size);
}

bool creation_is_due(const consensus *state, const creation_rules *rules)
{
    if (state->status.has_been_member || rules->listening_since > state->now)
        return false;
    if (joiners_earliest(&state->joiners, state->now) < rules->leftovers_began_by &&
        state->now < rules->listening_since + LEFTOVER_WAIT_SECONDS)
        return false;

    int present = creation_count_present(state);
    bool has_enough = present >= rules->min_ranks &&
                      state->now >= state->joiners.last_arrival + straggler_seconds;

    if (rules->is_first_start)
        return present >= rules->size || has_enough;
    return has_all_and_no_job(state, rules) ||
           (has_enough && !creation_knows_of_job(state) &&
            state->now - rules->listening_since >= longest_silence(state));
}
