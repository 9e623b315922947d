#include "progress.h"

#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "descriptor.h"
#include "event_loop.h"
#include "spin_policy.h"
#include "thread.h"

/* While blocking calls follow one another, the coordinator keeps off the links and looks again
 * after this long. That spares each call the system call that would put it back on watch. */
static const double standby_seconds = 0.01;

/* Where the coordinator has no core of its own, waking it for each tensor of a burst would cost
 * more than the tensors do. So if it is called again this soon, it lets the burst gather for a
 * while. */
static const double burst_seconds = 100e-6;
static const double gathering_seconds = 1e-3;

enum {
    QUICK_BYTES = 4 << 10
};

/* What has been submitted, and the engine has yet to see. */
typedef struct inbox {
    request_queue requests;
    /* It can be read without the mutex. */
    atomic_bool has_pending;
    /* Some request has a callback or a priority, and so should not wait for a burst to gather. */
    bool is_urgent;
    /* A shutdown has begun, and the second is set until the engine has been told. */
    bool is_closed;
    bool has_shutdown;
    /* 0 unless a new one has been set. */
    double stall_timeout;
} inbox;

typedef struct coordinator {
    pthread_t thread;
    int wake_fd;
    /* It is to take the engine. */
    bool is_called;
    /* It will come round again without being woken. */
    bool will_look;
    bool is_gathering;
    bool is_stopping;
    double last_served;
    /* The waiters' departures when it last looked. */
    uint64_t departures_seen;
} coordinator;

typedef struct waiters {
    /* It can be read without the mutex. */
    atomic_int count;
    uint64_t departures;
    /* For the one that holds the engine. */
    int wake_fd;
    bool is_asleep;
    /* For the others: a request is done, or the engine is free. */
    pthread_cond_t changed;
} waiters;

struct progress {
    /* For the engine's holder. */
    event_loop loop;
    spin_policy spin;

    /* The rest is under the mutex. */
    pthread_mutex_t mutex;
    bool engine_is_held;
    inbox inbox;
    coordinator coordinator;
    waiters waiters;
};

static void wake(int wake_fd)
{
    (void)eventfd_write(wake_fd, 1);
}

static void sleep_unlocked(progress *self, const wait_set *on, int wake_fd)
{
    pthread_mutex_unlock(&self->mutex);
    wait_set_sleep(on, wake_fd);
    pthread_mutex_lock(&self->mutex);
}

/* Holding the engine, without the mutex */

static bool empty_inbox(progress *self)
{
    request_queue submitted = {0};

    if (!atomic_load_explicit(&self->inbox.has_pending, memory_order_relaxed))
        return false;

    pthread_mutex_lock(&self->mutex);
    bool has_shutdown = self->inbox.has_shutdown;
    double stall_timeout = self->inbox.stall_timeout;
    self->inbox.has_shutdown = false;
    self->inbox.stall_timeout = 0;
    queue_splice(&submitted, &self->inbox.requests);
    atomic_store_explicit(&self->inbox.has_pending, false, memory_order_relaxed);
    pthread_mutex_unlock(&self->mutex);

    if (stall_timeout > 0)
        watchdog_set_stall_timeout(&self->loop.engine->watchdog, stall_timeout);
    engine_submit(self->loop.engine, &submitted);
    if (has_shutdown)
        engine_shut_down(self->loop.engine);
    self->loop.expects_more = true;
    return true;
}

static void wake_other_waiters(progress *self, bool is_waiter)
{
    /* One that comes after this check finds its request done: the increment orders the two. */
    if (atomic_fetch_add(&self->waiters.count, 0) == (is_waiter ? 1 : 0))
        return;
    pthread_mutex_lock(&self->mutex);
    pthread_cond_broadcast(&self->waiters.changed);
    pthread_mutex_unlock(&self->mutex);
}

/* Works until `*done` or, if that is NULL, until a waiter wants the engine; then it returns true.
 * False means that there is nothing to do, and `idle` then says what to sleep on. */
static bool run_turns(progress *self, const atomic_bool *done, wait_set *idle)
{
    event_loop *loop = &self->loop;
    bool is_waiter = done != NULL;

    event_loop_disarm(loop);
    spin_policy_reset(&self->spin);
    for (;;) {
        bool had_pending = empty_inbox(self);
        turn_result turn = event_loop_turn(loop, self->waiters.count > 0);

        if (turn.has_completed)
            wake_other_waiters(self, is_waiter);
        if (is_waiter ? atomic_load(done) : self->waiters.count > 0)
            break;
        if (had_pending || turn.has_moved) {
            event_loop_disarm(loop);
            spin_policy_reset(&self->spin);
        } else if (loop->is_armed) {
            return false;
        } else if (!loop->expects_more ||
                   !spin_policy_pause(&self->spin, is_waiter, &loop->engine->lanes)) {
            event_loop_arm(loop, idle);
        }
    }
    event_loop_disarm(loop);
    return true;
}

/* As run_turns(), for a caller with the mutex. It leaves the engine held. */
static bool hold_engine(progress *self, const atomic_bool *done, wait_set *idle)
{
    self->engine_is_held = true;
    pthread_mutex_unlock(&self->mutex);
    bool has_reached = run_turns(self, done, idle);
    pthread_mutex_lock(&self->mutex);
    return has_reached;
}

/* The coordinator */

static void serve(progress *self)
{
    coordinator *own = &self->coordinator;
    wait_set idle;

    bool was_interrupted = hold_engine(self, NULL, &idle);
    self->engine_is_held = false;
    own->departures_seen = self->waiters.departures;
    own->last_served = clock_now();
    if (self->waiters.count > 0)
        pthread_cond_broadcast(&self->waiters.changed);
    else if (was_interrupted || self->inbox.has_pending)
        own->is_called = true;
    else if (!own->is_stopping)
        sleep_unlocked(self, &idle, own->wake_fd);
}

/* A thread that waits for a request takes the engine itself, so gathering does not delay it. */
static bool is_in_burst(const progress *self)
{
    return self->spin.cores != CORES_TO_SPARE && self->inbox.has_pending &&
           !self->inbox.is_urgent && clock_now() - self->coordinator.last_served < burst_seconds;
}

static void *coordinate(void *argument)
{
    progress *self = argument;
    coordinator *own = &self->coordinator;

    pthread_setname_np(pthread_self(), "roundel");
    pthread_mutex_lock(&self->mutex);
    while (!own->is_stopping) {
        if (is_in_burst(self)) {
            own->is_called = own->will_look = own->is_gathering = true;
            sleep_unlocked(self, &(wait_set){.seconds = gathering_seconds}, own->wake_fd);
            own->is_gathering = false;
        }

        bool calls_are_streaming = self->waiters.departures != own->departures_seen;
        bool was_called = own->is_called;

        own->departures_seen = self->waiters.departures;
        own->is_called = own->will_look = false;
        if (self->waiters.count == 0 && (was_called || !calls_are_streaming)) {
            serve(self);
        } else {
            own->will_look = calls_are_streaming;
            sleep_unlocked(self,
                           &(wait_set){.seconds = calls_are_streaming ? standby_seconds : INFINITY},
                           own->wake_fd);
        }
    }
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

/* These two run under the mutex, and say whether to wake the coordinator once it is released. */

static bool call_coordinator(progress *self)
{
    coordinator *own = &self->coordinator;
    bool must_wake = !own->is_called || (own->is_gathering && self->inbox.is_urgent);

    if (must_wake)
        own->is_gathering = false;
    own->is_called = own->will_look = true;
    return must_wake;
}

static bool remind_coordinator(progress *self)
{
    bool must_wake = !self->coordinator.will_look;

    self->coordinator.will_look = true;
    return must_wake;
}

static void unlock_and_wake(progress *self, bool wakes_coordinator)
{
    pthread_mutex_unlock(&self->mutex);
    if (wakes_coordinator)
        wake(self->coordinator.wake_fd);
}

/* Waiters */

static bool has_passed(double deadline)
{
    return !isinf(deadline) && clock_now() >= deadline;
}

static void drive(progress *self, const atomic_bool *done, double deadline)
{
    wait_set idle = {0};

    self->loop.expects_more = true;
    while (!hold_engine(self, done, &idle) && !has_passed(deadline)) {
        idle.seconds = MIN(idle.seconds, deadline - clock_now());
        self->waiters.is_asleep = !self->inbox.has_pending;
        if (self->waiters.is_asleep)
            sleep_unlocked(self, &idle, self->waiters.wake_fd);
        self->waiters.is_asleep = false;
    }
    self->engine_is_held = false;
}

/* The last waiter to leave makes sure that the engine is not left unattended. */
static bool depart(progress *self)
{
    self->waiters.departures++;
    if (--self->waiters.count > 0) {
        pthread_cond_broadcast(&self->waiters.changed);
        return false;
    }
    if (self->engine_is_held)
        return false;
    if (self->inbox.has_pending || engine_is_busy(self->loop.engine))
        return call_coordinator(self);
    return remind_coordinator(self);
}

/* It leaves the caller counted among the waiters. */
static void wait_for(progress *self, const atomic_bool *done, double seconds)
{
    double deadline = isinf(seconds) ? INFINITY : clock_now() + seconds;
    struct timespec limit = clock_span(deadline);

    self->waiters.count++;
    while (!atomic_load(done) && !has_passed(deadline)) {
        if (self->engine_is_held)
            pthread_cond_timedwait(&self->waiters.changed, &self->mutex, &limit);
        else
            drive(self, done, deadline);
    }
}

static void wait_and_unlock(progress *self, const atomic_bool *done, double seconds)
{
    event_loop *loop = &self->loop;

    recorder_block(&loop->timeline->recorder, 1, false);
    /* The mutex orders the writers, which spares a locked instruction. */
    atomic_store_explicit(&loop->blocked_threads, loop->blocked_threads + 1, memory_order_relaxed);
    atomic_store_explicit(&loop->has_waited, true, memory_order_relaxed);
    wait_for(self, done, seconds);
    atomic_store_explicit(&loop->blocked_threads, loop->blocked_threads - 1, memory_order_relaxed);
    recorder_unblock(&loop->timeline->recorder);
    unlock_and_wake(self, depart(self));
}

void progress_wait_in_background(progress *self, const request *awaited, double seconds)
{
    pthread_mutex_lock(&self->mutex);
    wait_for(self, &awaited->done, seconds);
    unlock_and_wake(self, depart(self));
}

void progress_wait(progress *self, const request *awaited, double seconds)
{
    pthread_mutex_lock(&self->mutex);
    wait_and_unlock(self, &awaited->done, seconds);
}

/* Submitting */

static void signal_inbox(progress *self)
{
    atomic_store_explicit(&self->inbox.has_pending, true, memory_order_relaxed);
    if (self->waiters.is_asleep)
        wake(self->waiters.wake_fd);
    self->waiters.is_asleep = false;
}

static void record_submit(recorder *recorder, request *first)
{
    int blocking = 0;

    for (const request *each = first; each != NULL; each = each->next)
        blocking += each->blocking;
    if (blocking > 0 || recorder->reasons > 0)
        recorder_block(recorder, blocking, true);
    if (recorder_is_on(recorder))
        op_tracer_stamp(recorder, first);
}

static bool is_quick(const request *first)
{
    return first->group_length == 1 && !first->blocking && request_bytes(first) <= QUICK_BYTES;
}

/* A tiny call is mostly over after one turn. The inbox, and timing the wait, would add a third to
 * it. */
static void run_quickly_and_unlock(progress *self, request_queue *ops, double seconds)
{
    const atomic_bool *done = &ops->head->done;
    event_loop *loop = &self->loop;

    self->waiters.count++;
    self->engine_is_held = true;
    pthread_mutex_unlock(&self->mutex);
    event_loop_disarm(loop);
    engine_submit(loop->engine, ops);
    event_loop_turn(loop, true);
    pthread_mutex_lock(&self->mutex);
    self->engine_is_held = false;
    if (atomic_load(done)) {
        unlock_and_wake(self, depart(self));
        return;
    }
    /* Those that came meanwhile may be waiting for what that turn has completed. */
    if (--self->waiters.count > 0)
        pthread_cond_broadcast(&self->waiters.changed);
    wait_and_unlock(self, done, seconds);
}

static bool is_undisturbed(const progress *self)
{
    const recorder *recorder = &self->loop.timeline->recorder;

    return !self->engine_is_held && !self->inbox.has_pending && self->waiters.count == 0 &&
           recorder->reasons == 0 && !recorder_is_on(recorder);
}

bool progress_submit(progress *self, request_queue *ops, double seconds)
{
    inbox *inbox = &self->inbox;
    const request *last = ops->tail;
    bool is_urgent = ops->head->callback != NULL || ops->head->signature.params.priority > 0;

    pthread_mutex_lock(&self->mutex);
    if (inbox->is_closed) {
        pthread_mutex_unlock(&self->mutex);
        return false;
    }
    if (seconds > 0 && is_quick(ops->head) && is_undisturbed(self)) {
        run_quickly_and_unlock(self, ops, seconds);
        return true;
    }
    record_submit(&self->loop.timeline->recorder, ops->head);
    inbox->is_urgent = is_urgent || (inbox->is_urgent && inbox->requests.head != NULL);
    queue_splice(&inbox->requests, ops);
    signal_inbox(self);

    if (seconds > 0)
        wait_and_unlock(self, &last->done, seconds);
    else
        unlock_and_wake(self, !self->engine_is_held && self->waiters.count == 0 &&
                                  call_coordinator(self));
    return true;
}

void progress_set_stall_timeout(progress *self, double seconds)
{
    pthread_mutex_lock(&self->mutex);
    self->inbox.stall_timeout = seconds;
    signal_inbox(self);
    unlock_and_wake(self, call_coordinator(self));
}

void progress_wake(void *argument)
{
    progress *self = argument;

    pthread_mutex_lock(&self->mutex);
    call_coordinator(self);
    unlock_and_wake(self, true);
    wake(self->waiters.wake_fd);
}

roundel_status progress_shut_down(progress *self, roundel_fault *fault)
{
    pthread_mutex_lock(&self->mutex);
    self->inbox.is_closed = self->inbox.has_shutdown = true;
    signal_inbox(self);
    wait_and_unlock(self, &self->loop.has_shut_down, INFINITY);
    return fault_copy(fault, &self->loop.engine->teardown.shutdown_result);
}

/* Starting and stopping */

roundel_status progress_start(engine *engine, timeline *timeline, core_supply cores, progress **out,
                              roundel_fault *fault)
{
    progress *self = calloc(1, sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);
    spin_policy_init(&self->spin, cores, engine->routes.rank);
    engine->may_spin = cores != CORES_OVERSUBSCRIBED;
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    cond_init_monotonic(&self->waiters.changed);
    self->coordinator.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->waiters.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* It comes last, since a job can do without the descriptors of its status server. */
    event_loop_init(&self->loop, engine, timeline, &self->mutex);
    if (self->coordinator.wake_fd >= 0 && self->waiters.wake_fd >= 0 &&
        thread_start(&self->coordinator.thread, coordinate, self)) {
        *out = self;
        return ROUNDEL_OK;
    }
    fault_set_from_errno(fault, "cannot start the coordinator thread");
    progress_free(self);
    return ROUNDEL_ERROR_SYSTEM;
}

void progress_stop(progress *self)
{
    pthread_mutex_lock(&self->mutex);
    self->coordinator.is_stopping = true;
    unlock_and_wake(self, true);
    pthread_join(self->coordinator.thread, NULL);
}

void progress_free(progress *self)
{
    if (self == NULL)
        return;
    event_loop_free(&self->loop);
    descriptor_close(&self->coordinator.wake_fd);
    descriptor_close(&self->waiters.wake_fd);
    pthread_cond_destroy(&self->waiters.changed);
    pthread_mutex_destroy(&self->mutex);
    free(self);
}

void progress_note_step(progress *self, step_sign sign)
{
    step_counter_note(&self->loop.steps, sign);
}

roundel_counters progress_read_counters(const progress *self)
{
    return completion_read_counters(&self->loop.completion);
}

const roundel_fault *progress_cause_of_end(const progress *self)
{
    return self->loop.has_ended ? engine_cause_of_end(self->loop.engine) : NULL;
}

const atomic_bool *progress_end_flag(const progress *self)
{
    return &self->loop.has_ended;
}
