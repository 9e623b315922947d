#include "worker.h"

#include <math.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "descriptor.h"
#include "thread.h"

void worker_wake_caller(worker *self)
{
    if (atomic_exchange(&self->wants_wake, false))
        (void)eventfd_write(self->wake_fd, 1);
}

int worker_arm(worker *self)
{
    self->armed = true;
    self->wants_wake = true;
    return self->wake_fd;
}

/* If the thread has cleared the flag, its write has come or is about to, and the read waits for it.
 */
void worker_disarm(worker *self)
{
    eventfd_t wakes;

    if (self->armed && !atomic_exchange(&self->wants_wake, false))
        (void)TEMP_FAILURE_RETRY(eventfd_read(self->wake_fd, &wakes));
    self->armed = false;
}

void worker_unlock_subject(worker *self)
{
    pthread_mutex_unlock(&self->subject_mutex);
}

bool worker_lock_subject(worker *self)
{
    pthread_mutex_lock(&self->subject_mutex);
    return !self->abandoned;
}

static void do_job(worker *self)
{
    if (worker_lock_subject(self))
        self->result.status = self->job(self->link, self->subject, &self->result);
    worker_unlock_subject(self);
    self->state = WORKER_DONE;
    worker_wake_caller(self);
}

/* False once it is to stop. */
static bool await_job(worker *self, double seconds)
{
    struct timespec until = clock_span(clock_now() + seconds);

    pthread_mutex_lock(&self->mutex);
    if (self->state != WORKER_BUSY && !self->is_stopping && isinf(seconds))
        pthread_cond_wait(&self->changed, &self->mutex);
    else if (self->state != WORKER_BUSY && !self->is_stopping)
        pthread_cond_timedwait(&self->changed, &self->mutex, &until);
    bool goes_on = !self->is_stopping || self->state == WORKER_BUSY;
    pthread_mutex_unlock(&self->mutex);
    return goes_on;
}

static void *work(void *argument)
{
    worker *self = argument;

    pthread_setname_np(pthread_self(), "roundel worker");
    while (
        await_job(self, self->between_jobs != NULL ? self->between_jobs(self->link) : INFINITY)) {
        if (self->state == WORKER_BUSY)
            do_job(self);
    }
    if (self->cleanup != NULL)
        self->cleanup(self->link);
    return NULL;
}

int worker_do(worker *self, worker_job *job, const void *subject, roundel_fault *fault)
{
    if (self->state == WORKER_DONE && !self->abandoned) {
        self->state = WORKER_IDLE;
        if (self->result.status == ROUNDEL_OK)
            return 1;
        *fault = self->result;
        return -1;
    }
    if (self->halted) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST,
                  "the transport was stopped, as the group has failed");
        return -1;
    }
    if (self->state == WORKER_IDLE) {
        pthread_mutex_lock(&self->mutex);
        self->job = job;
        self->subject = (void *)subject;
        self->state = WORKER_BUSY;
        pthread_mutex_unlock(&self->mutex);
        pthread_cond_signal(&self->changed);
    }
    return 0;
}

int worker_do_for_team(worker *self, worker_job *job, uint64_t team, roundel_fault *fault)
{
    if (self->state == WORKER_IDLE)
        self->team = team;
    return worker_do(self, job, &self->team, fault);
}

void worker_halt(worker *self, double seconds)
{
    double deadline = clock_now() + seconds;

    self->halted = true;
    while (self->state == WORKER_BUSY && clock_now() < deadline)
        clock_sleep(1e-3);
    pthread_mutex_lock(&self->subject_mutex);
    self->abandoned = self->state == WORKER_BUSY;
    pthread_mutex_unlock(&self->subject_mutex);
}

static void worker_free(worker *self)
{
    descriptor_close(&self->wake_fd);
    pthread_cond_destroy(&self->changed);
}

roundel_status worker_start(worker *self, roundel_link *link, worker_idle_task *between_jobs,
                            roundel_fault *fault)
{
    *self = (worker){.link = link,
                     .between_jobs = between_jobs,
                     .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .subject_mutex = PTHREAD_MUTEX_INITIALIZER,
                     .wake_fd = eventfd(0, EFD_CLOEXEC)};
    cond_init_monotonic(&self->changed);

    if (self->wake_fd >= 0 && thread_start(&self->thread, work, self))
        return ROUNDEL_OK;
    roundel_status status = fail_errno(fault, "cannot start the transport's thread");
    worker_free(self);
    return status;
}

bool worker_stop(worker *self, void (*cleanup)(roundel_link *link), double seconds)
{
    struct timespec now;

    pthread_mutex_lock(&self->mutex);
    self->is_stopping = true;
    self->cleanup = cleanup;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->changed);

    clock_gettime(CLOCK_REALTIME, &now);
    struct timespec until = clock_span(seconds + (double)now.tv_nsec * 1e-9);
    until.tv_sec += now.tv_sec;
    if (pthread_timedjoin_np(self->thread, NULL, &until) != 0) {
        pthread_detach(self->thread);
        return false;
    }
    worker_free(self);
    return true;
}
