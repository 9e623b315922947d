/* Runs an elastic job. The driver only keeps the hosts' slots filled with workers, because the
 * ranks themselves agree on who belongs to the job. It calls these modules:
 *
 *     discovery     runs the script that lists the hosts
 *     spawner       starts workers in free slots
 *     scale_down    asks the workers whose slots have gone to leave
 *     outcome       decides the job's exit status
 *     stragglers    waits for the last workers, and kills frozen ones
 *     host_table, worker_table    keep the records that the others consult */
#ifndef CLI_RUN_ELASTIC_DRIVER_H
#define CLI_RUN_ELASTIC_DRIVER_H

#include "run/job_context.h"

typedef struct elastic_driver elastic_driver;

/* No worker is left, or the job cannot go on. The message may be NULL. */
typedef void job_end_callback(void *user, int status, const char *message);

/* Returns NULL if memory ran out. */
elastic_driver *elastic_driver_create(const job_context *job, job_end_callback *on_end, void *user);

/* Workers start from the loop's next turn on, and what goes wrong then goes to on_end(). */
roundel_status elastic_driver_start(elastic_driver *self, roundel_fault *fault);

/* The owner passes on the cluster's callbacks. To the cluster, a worker's id is its rank. */
void elastic_driver_note_exit(elastic_driver *self, int worker_id, int wait_status);
void elastic_driver_note_frozen(elastic_driver *self, int worker_id);
void elastic_driver_note_child_exit(elastic_driver *self, pid_t id, int wait_status);

/* The loop must have closed. `self` may be NULL. */
void elastic_driver_free(elastic_driver *self);

#endif
