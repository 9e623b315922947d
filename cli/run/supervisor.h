/* Starts the ranks, watches them, and decides when and how the job ends. */
#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include <sys/types.h>

#include "launch.h"

/* Runs in a fresh child of `launcher`, with the watched signals blocked. Returns the job's exit
 * status, or exits with it if output is stuck behind a reader that has stalled. */
int supervise(const job_plan *plan, pid_t launcher);

#endif
