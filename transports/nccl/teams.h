/* Makes and ends the teams' communicators. They are non-blocking, so that the watchdog can put a
 * deadline on every wait. These run on the worker, and keep no state. */
#ifndef NCCL_TEAMS_H
#define NCCL_TEAMS_H

#include "watchdog.h"

/* These two unlock the job's subject while they wait. After a failure it must not be touched. */

/* Makes the id with which a team's members find each other. The device must be current. */
roundel_status team_make_id(worker *worker, watchdog *watchdog, roundel_card *out,
                            roundel_fault *fault);

/* Makes the communicator of the task's team, and adds it to the table. */
roundel_status team_connect(communicators *table, worker *worker, watchdog *watchdog,
                            const roundel_task *task, ncclComm_t *out, roundel_fault *fault);

/* Waits for the tasks in flight, ends the communicator and removes it from the table. The watchdog
 * learns of any failure. */
roundel_status team_disconnect(communicators *table, watchdog *watchdog, ncclComm_t handle,
                               roundel_fault *fault);

#endif
