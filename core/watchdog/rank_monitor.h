/* Watches this rank's own operations: what it waits for, and for how long it has been stuck. */
#ifndef WATCHDOG_RANK_MONITOR_H
#define WATCHDOG_RANK_MONITOR_H

#include "health_messages.h"
#include "negotiation/member.h"

/* What the rest of a rank has done since the last tick. */
typedef struct activity {
    /* A thread has waited for a request. */
    bool has_waited;
    bool has_moved_data;
    /* A batch that the sequencer planned is running, so every member has submitted it. */
    bool has_planned_work;
} activity;

typedef struct rank_monitor {
    member *member;
    int process;
    double period;
    /* For how long nothing has moved on any rank. The owner keeps it up to date. */
    double job_quiet_for;

    /* Time is what the ticks add up to. */
    double now;
    /* When anything last completed or moved here, and when this rank was last free to go on. */
    double last_progress;
    double last_unblocked;
    uint64_t retired_seen;
    bool is_blocked;
} rank_monitor;

void rank_monitor_init(rank_monitor *self, member *member, int process, double period);
void rank_monitor_tick(rank_monitor *self, double elapsed, activity activity);

/* Its names are borrowed from the member. */
report rank_monitor_report(const rank_monitor *self);
answer rank_monitor_answer(const rank_monitor *self, const op_ref *question);

#endif
