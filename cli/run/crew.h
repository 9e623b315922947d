/* The processes of a job's ranks, with their output and how each one ended. */
#ifndef CLI_RUN_CREW_H
#define CLI_RUN_CREW_H

#include "blame.h"
#include "launch.h"
#include "relay.h"
#include "rendezvous.h"

typedef struct crew_member {
    pid_t id; /* 0 unless it is running. */
    relay output;
    relay errors;
} crew_member;

typedef struct crew {
    crew_member *members;
    ending *endings;
    int started;
    int running;
    bool has_failure;
    bool is_dismissed; /* It has been told to stop, so endings are no longer failures. */
} crew;

/* Starts every rank and returns 0, or fills in `fault` and returns an exit status. Either way the
 * ranks that did start are the caller's to end. `ranks` starts out as zeros. */
int crew_start(crew *ranks, const job_plan *plan, const rendezvous *place, console *out,
               roundel_fault *fault);

/* Collects every child that has ended. Returns false once none is left, adopted ones included. */
bool crew_reap(crew *ranks);

void crew_signal_ranks(const crew *ranks, int number);

/* Reaches the ranks and whatever they have started. */
void crew_signal_everything(const crew *ranks, int number);

/* Reports the first failure after its rank's output. Returns its exit status, or 0 for none. */
int crew_report_failure(crew *ranks, console *out);

void crew_resume_output(crew *ranks);
void crew_close_output(crew *ranks);

/* Only after the loop has closed the output. */
void crew_free(crew *ranks);

#endif
