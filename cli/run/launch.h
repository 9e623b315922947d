/* Runs a job on this host.
 *
 *     launcher ── supervisor ─┬─ rank 0 ── its children
 *                             └─ rank 1 ...
 *
 * It takes two processes because neither can clean up after its own SIGKILL. The launcher is the
 * one that the user sees, and only passes signals on. The supervisor has a session of its own and
 * does the work. Whichever outlives the other kills what remains of the job. */
#ifndef CLI_RUN_LAUNCH_H
#define CLI_RUN_LAUNCH_H

#include <stdbool.h>

enum {
    DEFAULT_GRACE_SECONDS = 3
};

typedef struct job_plan {
    char **command; /* Ends in NULL. */
    int size;
    double grace;     /* Seconds between asking the ranks to stop and killing them. */
    bool tags_stdout; /* Standard error is always tagged. */
} job_plan;

/* Returns the job's exit status once none of its processes is left. It changes the signal mask for
 * good, so the caller must have one thread and nothing left to do but exit. */
int launch(const job_plan *plan);

#endif
