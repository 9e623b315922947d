/* Rank 0's judgement of a job that waits. The heartbeats say when something is wrong, and a health
 * query then finds out what. It checks again, since heartbeats are a few ticks old. */
#ifndef WATCHDOG_STALL_INSPECTOR_H
#define WATCHDOG_STALL_INSPECTOR_H

#include "options/options.h"
#include "report_set.h"

typedef enum query_purpose {
    NO_QUERY,
    FOR_STATUS,
    FOR_DIVERGENCE,
    /* Finds the oldest wait, and then who lacks it. */
    FOR_OLDEST,
    FOR_MISSING
} query_purpose;

typedef struct stall_inspector {
    const options *options;
    const topology *topology;
    /* The options', until a rank sets another. */
    double stall_timeout;

    query_purpose purpose;
    uint64_t serial;
    int ticks;
    report_set reports;
    op_ref question;
    char name_text[ROUNDEL_MAX_NAME_LENGTH + 1];

    bool has_reported_divergence;
    int lateness_reports;
    /* Each counts once, however often it is reported. */
    uint64_t diverged_stalls;
    uint64_t late_stalls;

    /* For the caller. It sets the first, and clears all that it has dealt with. */
    bool wants_status;
    buffer status;
    /* A health query with `serial` and `question` is to go out. */
    bool has_new_query;
    /* Why the group has to end. Its status is ROUNDEL_OK until then. */
    roundel_fault failure;
} stall_inspector;

void stall_inspector_free(stall_inspector *self);

/* `all` is the whole job's. */
void stall_inspector_tick(stall_inspector *self, heartbeat all);

/* `body` is that of a REPORT from that rank. */
void stall_inspector_hear(stall_inspector *self, uint64_t serial, int rank, blob body);

#endif
