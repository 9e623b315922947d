/* Makes sure that none of a job's processes outlives whoever started it.
 *
 *     reaper ── service ─┬─ rank 0 ── its children
 *                        └─ rank 1 ...
 *
 * It takes two processes because neither can clean up after its own SIGKILL. The reaper is the one
 * that the user or sshd sees, and only forwards signals. The service, which is the supervisor or an
 * agent, has a session of its own. Whichever outlives the other kills what remains of the job. */
#ifndef CLI_RUN_REAPER_H
#define CLI_RUN_REAPER_H

#include <uv.h>

#include "signals.h"

typedef struct service service;

struct service {
    /* The process gets this name, so that `killall roundel` does not kill both at once. */
    const char *name;
    /* Runs the loop, and returns the exit status. Handles that it leaves open are closed. */
    int (*run)(service *self, uv_loop_t *loop);
    /* Runs for each watched signal, and only once for a job signal that was sent to both processes.
     * The reaper's death brings one too. */
    void (*on_signal)(service *self, int number);
    /* Runs once the loop has closed. */
    void (*clean_up)(service *self);
    void *user;

    /* The rest is private. */
    pid_t reaper;
    uv_loop_t loop;
    uv_signal_t signals[WATCHED_SIGNAL_COUNT];
    uv_signal_t relays[JOB_SIGNAL_COUNT];
    /* When each job signal last came, [0] directly and [1] relayed, without its twin so far. */
    double unpaired_at[JOB_SIGNAL_COUNT][2];
};

/* Forks the service, and returns in both processes with the status that each should exit with. */
int reaper_run(service *self);

/* Whether the reaper has died, in which case the service must kill the job. */
bool service_is_orphaned(const service *self);

#endif
