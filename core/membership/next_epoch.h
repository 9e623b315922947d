/* What the leader proposes: who is in the next epoch, and with which rank. */
#ifndef MEMBERSHIP_NEXT_EPOCH_H
#define MEMBERSHIP_NEXT_EPOCH_H

#include "joiners.h"

/* What the leader knows of a member of the last epoch. */
typedef struct member_report {
    const member_status *status;
    /* It has promised the leader's ballot, and is ready. */
    bool is_present;
    bool is_dead;
    /* It could not carry the job on by itself, even if it is alive. */
    bool is_harmless;
} member_report;

/* `reports` go by rank. `waiting` is NULL while nobody may be admitted. */
void next_epoch_choose(const membership *last, const member_report *reports, const joiners *waiting,
                       double now, membership *next);

#endif
