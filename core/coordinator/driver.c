#include "driver.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "delivery.h"
#include "descriptor.h"
#include "pump.h"
#include "thread.h"

/* While blocking calls follow one another, the coordinator keeps off the links and looks again
 * after this long. That spares each call the system call that would put it back on watch. */
static const double standby_seconds = 0.01;

/* Where the coordinator has no core of its own, waking it for each tensor of a burst would cost
 * more than the tensors do. So if it is called again this soon, it lets the burst gather for a
 * while. */
static const double burst_seconds = 100e-6;
static const double gathering_seconds = 1e-3;

static void ring(int bell)
{
    (void)eventfd_write(bell, 1);
}

/* Releases the mutex meanwhile. A signal may end it early. */
static void sleep_on(driver *self, int bell, const bed *bed)
{
    struct pollfd watched[1 + ROUTE_COUNT] = {{.fd = bell, .events = POLLIN}};
    struct timespec limit = clock_span(bed->seconds);
    eventfd_t rings;

    for (int i = 0; i < bed->count; i++)
        watched[1 + i] = (struct pollfd){.fd = bed->descriptors[i], .events = POLLIN};

    pthread_mutex_unlock(&self->mutex);
    (void)ppoll(watched, 1 + (nfds_t)bed->count, isinf(bed->seconds) ? NULL : &limit, NULL);
    if (watched[0].revents != 0)
        (void)eventfd_read(bell, &rings);
    pthread_mutex_lock(&self->mutex);
}

/* Holds the engine for one pump_run(), with the mutex released. */
static bool pump(driver *self, const request *awaited, bed *bed)
{
    self->engine_held = true;
    pthread_mutex_unlock(&self->mutex);
    bool reached = pump_run(self, awaited, bed);
    pthread_mutex_lock(&self->mutex);
    return reached;
}

/* The coordinator */

static void serve(driver *self)
{
    bed bed;

    bool interrupted = pump(self, NULL, &bed);
    self->engine_held = false;
    self->departures_seen = self->departures;
    self->last_served = clock_now();
    if (self->waiters > 0)
        pthread_cond_broadcast(&self->changed);
    else if (interrupted || self->inbox.head != NULL)
        self->coordinator_called = true;
    else if (!self->dismissed)
        sleep_on(self, self->coordinator_bell, &bed);
}

/* Whoever will wait for a request takes the engine then, but a callback has only the coordinator.
 */
static bool is_in_burst(const driver *self)
{
    return self->cores != CORES_TO_SPARE && self->inbox.head != NULL && !self->mail_is_pressing &&
           clock_now() - self->last_served < burst_seconds;
}

static void *coordinate(void *argument)
{
    driver *self = argument;

    pthread_setname_np(pthread_self(), "roundel");
    pthread_mutex_lock(&self->mutex);
    while (!self->dismissed) {
        if (is_in_burst(self)) {
            self->coordinator_called = self->coordinator_will_look = self->is_gathering = true;
            sleep_on(self, self->coordinator_bell, &(bed){.seconds = gathering_seconds});
            self->is_gathering = false;
        }

        bool calls_are_streaming = self->departures != self->departures_seen;
        bool called = self->coordinator_called;

        self->departures_seen = self->departures;
        self->coordinator_called = false;
        self->coordinator_will_look = false;
        if (self->waiters == 0 && (called || !calls_are_streaming)) {
            serve(self);
        } else {
            self->coordinator_will_look = calls_are_streaming;
            sleep_on(self, self->coordinator_bell,
                     &(bed){.seconds = calls_are_streaming ? standby_seconds : INFINITY});
        }
    }
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

/* Each of these events under the mutex whether the coordinator's bell must be rung after it. */

static bool call_coordinator(driver *self)
{
    bool ringing = !self->coordinator_called || (self->is_gathering && self->mail_is_pressing);

    self->is_gathering &= !ringing;
    self->coordinator_called = true;
    self->coordinator_will_look = true;
    return ringing;
}

static bool remind_coordinator(driver *self)
{
    bool ringing = !self->coordinator_will_look;

    self->coordinator_will_look = true;
    return ringing;
}

/* Submitters and waiters */

static void post(driver *self, request_queue *unit)
{
    int blocking = unit->head->blocking;

    for (const request *each = unit->head->next; each != NULL; each = each->next)
        blocking += each->blocking;
    if (blocking > 0 || self->recorder.reasons > 0)
        recorder_block(&self->recorder, blocking, true);
    if (recorder_is_on(&self->recorder))
        recorder_stamp(unit->head);

    self->leaving |= request_is_farewell(unit->head);
    self->mail_is_pressing = (self->mail_is_pressing && self->inbox.head != NULL) ||
                             unit->head->callback != NULL ||
                             unit->head->signature.params.priority > 0;
    queue_splice(&self->inbox, unit);
    atomic_store_explicit(&self->has_mail, true, memory_order_relaxed);
    if (self->waiter_asleep) {
        self->waiter_asleep = false;
        ring(self->waiter_bell);
    }
}

static bool has_passed(double deadline)
{
    return !isinf(deadline) && clock_now() >= deadline;
}

static void drive(driver *self, const request *awaited, double deadline)
{
    bed bed;

    self->stirred = true;
    while (!pump(self, awaited, &bed) && !has_passed(deadline)) {
        bed.seconds = MIN(bed.seconds, deadline - clock_now());
        self->waiter_asleep = self->inbox.head == NULL;
        if (self->waiter_asleep)
            sleep_on(self, self->waiter_bell, &bed);
        self->waiter_asleep = false;
    }
    self->engine_held = false;
}

/* The last waiter to leave makes sure that the engine is not left unattended. */
static bool depart(driver *self)
{
    self->departures++;
    if (--self->waiters > 0) {
        pthread_cond_broadcast(&self->changed);
        return false;
    }
    if (self->engine_held)
        return false;
    if (self->inbox.head != NULL || engine_is_busy(self->engine))
        return call_coordinator(self);
    return remind_coordinator(self);
}

static void wait_and_unlock(driver *self, request *awaited, double seconds)
{
    double deadline = isinf(seconds) ? INFINITY : clock_now() + seconds;
    struct timespec limit = clock_span(deadline);

    self->waiters++;
    recorder_block(&self->recorder, 1, false);
    atomic_store_explicit(&self->has_waited, true, memory_order_relaxed);
    while (!atomic_load(&awaited->done) && !has_passed(deadline)) {
        if (self->engine_held)
            pthread_cond_timedwait(&self->changed, &self->mutex, &limit);
        else
            drive(self, awaited, deadline);
    }
    recorder_unblock(&self->recorder);

    bool ringing = depart(self);
    pthread_mutex_unlock(&self->mutex);

    if (ringing)
        ring(self->coordinator_bell);
}

bool driver_submit(driver *self, request_queue *unit, double seconds)
{
    request *last = unit->tail;

    pthread_mutex_lock(&self->mutex);
    bool accepted = !self->leaving;
    if (accepted)
        post(self, unit);
    if (accepted && seconds > 0) {
        wait_and_unlock(self, last, seconds);
        return true;
    }
    bool ringing = accepted && !self->engine_held && self->waiters == 0 && call_coordinator(self);
    pthread_mutex_unlock(&self->mutex);

    if (ringing)
        ring(self->coordinator_bell);
    return accepted;
}

void driver_wait(driver *self, request *request, double seconds)
{
    pthread_mutex_lock(&self->mutex);
    wait_and_unlock(self, request, seconds);
}

void driver_execute(driver *self, request *request)
{
    pthread_mutex_lock(&self->mutex);
    post(self, &(request_queue){request, request});
    wait_and_unlock(self, request, INFINITY);
}

void driver_call(driver *self)
{
    pthread_mutex_lock(&self->mutex);
    call_coordinator(self);
    pthread_mutex_unlock(&self->mutex);
    ring(self->coordinator_bell);
    ring(self->waiter_bell);
}

/* Starting and stopping */

void driver_init(driver *self, engine *engine, core_supply cores)
{
    *self = (driver){
        .engine = engine,
        .cores = cores,
        .last_tick = clock_now(),
        .desk.listener = -1,
        .coordinator_bell = -1,
        .waiter_bell = -1,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .recorder = RECORDER_INIT,
        .collector = {.negotiator = &engine->negotiator, .recorder = &self->recorder},
    };
    engine->lingers_as_orphan = true;
    cond_init_monotonic(&self->changed);
}

roundel_status driver_start(driver *self, roundel_fault *fault)
{
    self->coordinator_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->waiter_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    delivery_publish_counters(self);
    if (self->engine->watchdog.inspector != NULL)
        desk_open(&self->desk, self->engine->watchdog.options);

    if (self->coordinator_bell >= 0 && self->waiter_bell >= 0 &&
        thread_start(&self->coordinator, coordinate, self))
        return ROUNDEL_OK;
    return fail_errno(fault, "cannot start the coordinator thread");
}

void driver_stop(driver *self)
{
    pthread_mutex_lock(&self->mutex);
    self->dismissed = true;
    pthread_mutex_unlock(&self->mutex);
    ring(self->coordinator_bell);
    pthread_join(self->coordinator, NULL);
}

void driver_free(driver *self)
{
    desk_close(&self->desk);
    collector_free(&self->collector);
    recorder_free(&self->recorder);
    descriptor_close(&self->coordinator_bell);
    descriptor_close(&self->waiter_bell);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->mutex);
}
