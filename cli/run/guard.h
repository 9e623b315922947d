/* Sees to it that none of a job's processes outlives whoever started it.
 *
 *     guard ── worker ─┬─ rank 0 ── its children
 *                      └─ rank 1 ...
 *
 * It takes two processes because neither can clean up after its own SIGKILL. The guard is the one
 * that the user or sshd sees, and only passes signals on. The worker, which is the supervisor or an
 * agent, has a session of its own. Whichever outlives the other kills what remains of the job. */
#ifndef CLI_RUN_GUARD_H
#define CLI_RUN_GUARD_H

#include <uv.h>

#include "signals.h"

typedef struct worker worker;

struct worker {
    /* Its process's name, which keeps `killall roundel` from taking both at once. */
    const char *name;
    /* Runs the loop, and returns the exit status. Handles that it leaves open are closed. */
    int (*work)(worker *self);
    /* For each watched signal. The guard's death brings one too. */
    void (*on_signal)(worker *self, int number);
    /* Runs once the loop has closed. */
    void (*clean_up)(worker *self);
    void *user;

    pid_t guard;
    uv_loop_t loop;
    uv_signal_t signals[WATCHED_SIGNAL_COUNT];
};

/* Returns in both processes, with the status that each should exit with. */
int guard_run(worker *self);

bool worker_is_orphaned(const worker *self);

#endif
