#include "stragglers.h"

enum {
    FROZEN_CHECKS = 2,
    /* After a wait this long, the user is told why the job has not ended. */
    LOG_WAIT_SECONDS = 30
};

void stragglers_init(stragglers *self, const job_context *job, worker_table *workers)
{
    *self = (stragglers){.job = job, .workers = workers};
}

void stragglers_poll(stragglers *self, double finished_at, double now)
{
    const job_context *job = self->job;

    /* Every worker of a suspended job would look frozen. */
    if (self->check_count < FROZEN_CHECKS && now >= self->next_check_at &&
        !cluster_is_suspended(job->cluster)) {
        self->check_count++;
        self->next_check_at = now + job->spec->grace;
        cluster_check_frozen(job->cluster);
    }
    if (now > finished_at + LOG_WAIT_SECONDS && !self->has_logged_wait) {
        self->has_logged_wait = true;
        console_log(job->out, "a worker has finished; waiting for the other %d",
                    worker_table_count(self->workers, ANY_HOST));
    }
}

/* SIGTERM would need a SIGCONT, and then the worker could act on a state that is out of date. */
void stragglers_note_frozen(stragglers *self, int worker_id)
{
    const worker *frozen = worker_table_find(self->workers, worker_id);

    if (!frozen)
        return;
    worker_table_mark_frozen(self->workers, frozen);
    if (frozen->times_frozen == FROZEN_CHECKS)
        worker_table_kill(self->workers, frozen);
}

bool stragglers_was_killed(const worker *which)
{
    return which->times_frozen == FROZEN_CHECKS;
}
