/* Waits for the other workers, once one has finished.
 *
 * They may take as long as they like, since one may be saving the model. But one that was frozen
 * when the first finished had no part in the job's last step, and nothing would ever wake it. It is
 * killed if it is frozen at two checks: one then, and one after the grace period. */
#ifndef CLI_RUN_ELASTIC_STRAGGLERS_H
#define CLI_RUN_ELASTIC_STRAGGLERS_H

#include "run/job_context.h"
#include "worker_table.h"

/* Its fields are private to stragglers.c. */
typedef struct stragglers {
    const job_context *job;
    worker_table *workers;
    int check_count;
    double next_check_at;
    bool has_logged_wait;
} stragglers;

void stragglers_init(stragglers *self, const job_context *job, worker_table *workers);

/* Call it regularly, once a worker has finished and no more are spawned. */
void stragglers_poll(stragglers *self, double finished_at, double now);

/* Takes the cluster's answer to a check. */
void stragglers_note_frozen(stragglers *self, int worker_id);

/* Whether the worker has been killed for staying frozen. */
bool stragglers_was_killed(const worker *which);

#endif
