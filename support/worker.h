/* A thread for calls into a library that may block, behind calls that never do. One job at a time.
 *
 * Such a library may never return, so the thread can be abandoned. To make that safe, a job touches
 * its subject only while that is locked, as it is at the job's start. */
#ifndef SUPPORT_WORKER_H
#define SUPPORT_WORKER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "fault.h"

typedef roundel_status worker_job(roundel_link *link, void *subject, roundel_fault *fault);

/* Runs between jobs. Returns the seconds until it is due again, which may be INFINITY. */
typedef double worker_idle_task(roundel_link *link);

typedef struct worker {
    roundel_link *link;
    worker_idle_task *between_jobs;
    pthread_t thread;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    worker_job *job;
    void *subject;
    uint64_t team;
    _Atomic enum {
        WORKER_IDLE,
        WORKER_BUSY,
        WORKER_DONE
    } state;
    roundel_fault result;
    bool is_stopping;
    void (*cleanup)(roundel_link *link);

    pthread_mutex_t subject_mutex;
    bool abandoned;

    int wake_fd;
    atomic_bool wants_wake;
    /* For the caller's side alone. */
    bool armed;
    bool halted;
} worker;

/* `between_jobs` may be NULL. A failure leaves nothing to stop. */
roundel_status worker_start(worker *self, roundel_link *link, worker_idle_task *between_jobs,
                            roundel_fault *fault);

/* Waits that long for the thread to run `cleanup`, unless that is NULL, and end. After false, the
 * worker and its link must never be freed. */
bool worker_stop(worker *self, void (*cleanup)(roundel_link *link), double seconds);

/* Gives it the job, or asks how the job is going: 1, 0 or -1, as a transport's run() does. */
int worker_do(worker *self, worker_job *job, const void *subject, roundel_fault *fault);

/* The same, for a job whose subject is a team's number. */
int worker_do_for_team(worker *self, worker_job *job, uint64_t team, roundel_fault *fault);

/* Waits that long for the job to end, and otherwise abandons it. Later jobs fail. */
void worker_halt(worker *self, double seconds);

/* A transport's calls of the same names. */
int worker_arm(worker *self);
void worker_disarm(worker *self);

/* The rest is for the thread itself. */

void worker_wake_caller(worker *self);
void worker_unlock_subject(worker *self);
/* False if it has been abandoned. The job must then return without touching its subject. */
bool worker_lock_subject(worker *self);

#endif
