/* Runs a job: starts its ranks, carries their output, and decides when and how it ends. */
#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include "job_spec.h"

/* Returns the job's exit status once none of its processes is left. It changes the signal mask for
 * good, so the caller must have one thread and nothing left to do but exit. */
int supervisor_run(const job_spec *spec);

#endif
