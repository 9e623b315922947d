/* A supervisor such as Kubernetes or systemd restarts a process with its old RANK, WORLD_SIZE and
 * command. Those are its slot in the job. A slot has at most one member, and a job remembers the
 * slots that have lost theirs.
 *
 * A latecomer has no slot, and nor has a worker of `roundel run`, which restarts none that way. */
#ifndef MEMBERSHIP_SLOTS_H
#define MEMBERSHIP_SLOTS_H

#include <stdbool.h>

#include "message.h"

static inline bool node_has_slot(const node *self)
{
    return self->launch_size > 0;
}

static inline bool node_shares_slot(const node *self, const node *other)
{
    return node_has_slot(self) && node_has_slot(other) && self->launch_rank == other->launch_rank;
}

/* Why a process that is no member cannot become one. */
typedef enum slot_conflict {
    SLOT_NO_CONFLICT,
    /* These two show that the process belongs to another job. */
    SLOT_OF_OTHER_SIZE,
    SLOT_OF_OTHER_COMMAND,
    SLOT_TAKEN,
    /* This one also goes for a process without a slot. */
    SLOT_OF_OTHER_ENCRYPTION
} slot_conflict;

slot_conflict slots_find_conflict(const membership *job, const node *applicant);

/* Whether any member has, or any former member had, a slot. */
bool slots_are_used(const membership *job);
bool slots_hold_all_members(const membership *job);

/* Gives `next`, which has its members, the slots that `last` knew and none of them has. */
void slots_note_vacancies(const membership *last, membership *next);

/* Whether `job` was created by restarted members of `older` that could not reach it. */
bool slots_show_split(const membership *older, const membership *job);

#endif
