/* Decides an elastic job's exit status from how and when its workers exited.
 *
 * The survivors make up for a failure during training. A failure near the end may have come after
 * the last commit, and then nobody redoes that worker's part. */
#ifndef CLI_RUN_ELASTIC_OUTCOME_H
#define CLI_RUN_ELASTIC_OUTCOME_H

#include <stdbool.h>

/* Its fields are private to outcome.c, and start out as zeros. */
typedef struct outcome {
    double first_success_at;
    double last_failure_at;
    int status;
    /* A worker that started after the last failure has succeeded, so the job has got over it. */
    bool has_recovered;
} outcome;

/* `started_at` is when that worker started. All times are those of clock_now(). */
void outcome_note_success(outcome *self, double started_at, double now);
void outcome_note_failure(outcome *self, double started_at, int wait_status, double now);

/* Returns when the first worker came to the end of the program, or 0 if none has. */
double outcome_finished_at(const outcome *self);

/* Returns the job's exit status, which has a meaning once a worker has finished. */
int outcome_status(const outcome *self);

/* Whether a worker was lost so recently that its survivors may still have a step to redo. */
bool outcome_may_need_retry(const outcome *self, double now);

#endif
