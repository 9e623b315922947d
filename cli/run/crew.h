/* What the supervisor knows of a job's ranks, wherever they run: their output, and how each ended.
 */
#ifndef CLI_RUN_CREW_H
#define CLI_RUN_CREW_H

#include "blame.h"
#include "logs.h"
#include "plan.h"
#include "relay.h"

typedef struct crew_member {
    relay output;
    relay errors;
} crew_member;

typedef struct crew {
    const job_plan *plan;
    console *out;
    crew_member *members;
    ending *endings;
    logs logs;
    int ended;
    bool has_failure;
    bool has_lost_logs;
    bool is_dismissed; /* It has been told to stop, so endings are no longer failures. */
} crew;

/* `ranks` starts out as zeros. Free it whatever the result. */
roundel_status crew_open(crew *ranks, const job_plan *plan, console *out, roundel_fault *fault);

/* As an audience's. */
void crew_note_output(crew *ranks, int rank, int fd, const char *bytes, size_t length);
void crew_note_exit(crew *ranks, int rank, int wait_status);

/* Reports the first failure. Returns its exit status, or 0 for none. */
int crew_report_failure(const crew *ranks);

/* Ends any line that a lost host has left unfinished. */
void crew_end_output(crew *ranks);

void crew_free(crew *ranks);

#endif
