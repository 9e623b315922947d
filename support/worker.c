#include "worker.h"

#include <math.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "descriptor.h"
#include "thread.h"

void worker_ring(worker *self)
{
    if (atomic_exchange(&self->wants_ring, false))
        (void)eventfd_write(self->bell, 1);
}

int worker_arm(worker *self)
{
    self->armed = true;
    self->wants_ring = true;
    return self->bell;
}

/* If the thread has taken the wish, its write has come or is about to, and the read waits for it.
 */
void worker_disarm(worker *self)
{
    eventfd_t rings;

    if (self->armed && !atomic_exchange(&self->wants_ring, false))
        (void)TEMP_FAILURE_RETRY(eventfd_read(self->bell, &rings));
    self->armed = false;
}

void worker_let_go(worker *self)
{
    pthread_mutex_unlock(&self->hold);
}

bool worker_take_hold(worker *self)
{
    pthread_mutex_lock(&self->hold);
    return !self->abandoned;
}

static void do_job(worker *self)
{
    if (worker_take_hold(self))
        self->result.status = self->job(self->link, self->subject, &self->result);
    worker_let_go(self);
    self->state = WORKER_DONE;
    worker_ring(self);
}

/* False once it is dismissed. */
static bool rest(worker *self, double seconds)
{
    struct timespec until = clock_span(clock_now() + seconds);

    pthread_mutex_lock(&self->mutex);
    if (self->state != WORKER_BUSY && !self->dismissed && isinf(seconds))
        pthread_cond_wait(&self->called, &self->mutex);
    else if (self->state != WORKER_BUSY && !self->dismissed)
        pthread_cond_timedwait(&self->called, &self->mutex, &until);
    bool goes_on = !self->dismissed || self->state == WORKER_BUSY;
    pthread_mutex_unlock(&self->mutex);
    return goes_on;
}

static void *work(void *argument)
{
    worker *self = argument;

    pthread_setname_np(pthread_self(), "roundel worker");
    while (rest(self, self->chore != NULL ? self->chore(self->link) : INFINITY)) {
        if (self->state == WORKER_BUSY)
            do_job(self);
    }
    if (self->last_act != NULL)
        self->last_act(self->link);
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
        pthread_cond_signal(&self->called);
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
    pthread_mutex_lock(&self->hold);
    self->abandoned = self->state == WORKER_BUSY;
    pthread_mutex_unlock(&self->hold);
}

static void worker_free(worker *self)
{
    descriptor_close(&self->bell);
    pthread_cond_destroy(&self->called);
}

roundel_status worker_start(worker *self, roundel_link *link, worker_chore *chore,
                            roundel_fault *fault)
{
    *self = (worker){.link = link,
                     .chore = chore,
                     .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .hold = PTHREAD_MUTEX_INITIALIZER,
                     .bell = eventfd(0, EFD_CLOEXEC)};
    cond_init_monotonic(&self->called);

    if (self->bell >= 0 && thread_start(&self->thread, work, self))
        return ROUNDEL_OK;
    roundel_status status = fail_errno(fault, "cannot start the transport's thread");
    worker_free(self);
    return status;
}

bool worker_stop(worker *self, void (*last_act)(roundel_link *link), double seconds)
{
    struct timespec now;

    pthread_mutex_lock(&self->mutex);
    self->dismissed = true;
    self->last_act = last_act;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->called);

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
