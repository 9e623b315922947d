#include "slots.h"

static const node *find_slot(const node *nodes, int count, const node *wanted)
{
    for (const node *each = nodes; each < nodes + count; each++) {
        if (node_shares_slot(each, wanted))
            return each;
    }
    return NULL;
}

/* The job's WORLD_SIZE, or 0. */
static int count_slots(const membership *job)
{
    for (int i = 0; i < membership_known_count(job); i++) {
        if (node_has_slot(&job->nodes[i]))
            return job->nodes[i].launch_size;
    }
    return 0;
}

static bool has_member_with(const membership *job, uint32_t command)
{
    for (int rank = 0; rank < job->count; rank++) {
        if (node_has_slot(&job->nodes[rank]) && job->nodes[rank].command == command)
            return true;
    }
    return false;
}

slot_conflict slots_find_conflict(const membership *job, const node *applicant)
{
    if (job->count > 0 && job->nodes[0].encryption != applicant->encryption)
        return SLOT_OF_OTHER_ENCRYPTION;
    if (!node_has_slot(applicant) || !slots_are_used(job))
        return SLOT_NO_CONFLICT;
    if (count_slots(job) != applicant->launch_size)
        return SLOT_OF_OTHER_SIZE;

    const node *known = find_slot(job->nodes, membership_known_count(job), applicant);
    if (known == NULL)
        return SLOT_NO_CONFLICT;
    if (known->command != applicant->command && !has_member_with(job, applicant->command))
        return SLOT_OF_OTHER_COMMAND;
    return known < job->nodes + job->count ? SLOT_TAKEN : SLOT_NO_CONFLICT;
}

bool slots_are_used(const membership *job)
{
    return count_slots(job) > 0;
}

bool slots_hold_all_members(const membership *job)
{
    for (int rank = 0; rank < job->count; rank++) {
        if (!node_has_slot(&job->nodes[rank]))
            return false;
    }
    return true;
}

void slots_note_vacancies(const membership *last, membership *next)
{
    next->vacancy_count = 0;
    for (int i = 0; i < membership_known_count(last); i++) {
        const node *each = &last->nodes[i];

        if (node_has_slot(each) && find_slot(next->nodes, next->count, each) == NULL &&
            membership_known_count(next) < MAX_MEMBERS)
            next->nodes[next->count + next->vacancy_count++] = *each;
    }
}

/* The older has lost a slot that the other has, and the other has never had those of its members.
 * That cannot hold both ways. */
bool slots_show_split(const membership *older, const membership *job)
{
    bool has_lost_one = false;

    for (int rank = 0; rank < older->count; rank++) {
        if (find_slot(job->nodes, membership_known_count(job), &older->nodes[rank]) != NULL)
            return false;
    }
    for (int rank = 0; rank < job->count; rank++) {
        if (slots_find_conflict(older, &job->nodes[rank]) != SLOT_NO_CONFLICT)
            return false;
        has_lost_one |=
            find_slot(older->nodes + older->count, older->vacancy_count, &job->nodes[rank]) != NULL;
    }
    return has_lost_one;
}
