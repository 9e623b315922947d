#include "outcome.h"

#include <sys/wait.h>

#include "run/signals.h"

enum {
    /* A failure this close to the first success may have come after the last commit. */
    LATE_FAILURE_SECONDS = 10,
    /* A kill this soon after the first success may still have hit the last operation. */
    LAST_OPERATION_SECONDS = 1
};

void outcome_note_success(outcome *self, double started_at, double now)
{
    if (started_at > self->last_failure_at)
        self->has_recovered = true;
    if (self->first_success_at > 0)
        return;
    self->first_success_at = now;
    if (now > self->last_failure_at + LATE_FAILURE_SECONDS)
        self->status = 0;
}

/* Survivors make up for a machine's loss, but not for what a worker does after the training, such
 * as saving the model. */
static bool is_recoverable(const outcome *self, int wait_status, double now)
{
    bool was_killed = WIFSIGNALED(wait_status) &&
                      (WTERMSIG(wait_status) == SIGKILL || WTERMSIG(wait_status) == SIGTERM);

    return was_killed &&
           (self->first_success_at == 0 || now <= self->first_success_at + LAST_OPERATION_SECONDS);
}

void outcome_note_failure(outcome *self, double started_at, int wait_status, double now)
{
    /* A worker that was spawned in case of a retry may just have found that the job is over. */
    if (self->first_success_at > 0 && started_at > self->first_success_at)
        return;
    if (!is_recoverable(self, wait_status, now))
        self->status = exit_shell_status(wait_status);
    self->last_failure_at = now;
    self->has_recovered = false;
}

double outcome_finished_at(const outcome *self)
{
    return self->first_success_at;
}

int outcome_status(const outcome *self)
{
    return self->status;
}

bool outcome_may_need_retry(const outcome *self, double now)
{
    return self->last_failure_at > 0 && self->status == 0 && !self->has_recovered &&
           now < self->last_failure_at + LATE_FAILURE_SECONDS;
}
