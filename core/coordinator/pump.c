#include "pump.h"

#include <math.h>

#include "clock.h"
#include "delivery.h"
#include "patience.h"

/* Polling adds at most this share to a wait, and an idle job polls 20 times a second. */
static const double nap_share = 1.0 / 16;
static const double shortest_nap = 20e-6;
static const double longest_nap = 0.05;

/* A process that is killed may be put off the core between closing one socket and the next. */
static const double orphan_seconds = 0.05;

enum {
    /* Few enough that even turns which move a whole chunk each do not delay a tick. */
    TURNS_PER_CLOCK = 16
};

static bool take_mail(driver *self)
{
    request_queue submitted = {0};

    if (!atomic_load_explicit(&self->has_mail, memory_order_relaxed))
        return false;

    pthread_mutex_lock(&self->mutex);
    queue_splice(&submitted, &self->inbox);
    atomic_store_explicit(&self->has_mail, false, memory_order_relaxed);
    pthread_mutex_unlock(&self->mutex);

    engine_submit(self->engine, &submitted);
    return true;
}

static void wake_other_waiters(driver *self, bool is_waiter)
{
    /* One that comes after this check finds its request done: the increment orders the two. */
    if (atomic_fetch_add(&self->waiters, 0) == is_waiter)
        return;
    pthread_mutex_lock(&self->mutex);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

/* Ticks fall on whole multiples of the period, so that a host's ranks wake together. */
static bool tick_if_due(driver *self)
{
    engine *engine = self->engine;
    double period = engine->watchdog.period;

    if (--self->turns_until_clock > 0)
        return false;
    self->turns_until_clock = TURNS_PER_CLOCK;
    if (engine->finished) {
        desk_close(&self->desk);
        self->next_tick = INFINITY;
    }

    double now = clock_now();
    if (now < self->next_tick)
        return false;

    bool has_waited = atomic_exchange(&self->has_waited, false) || atomic_load(&self->waiters) > 0;
    desk_serve(&self->desk, engine->watchdog.inspector);
    engine_tick(engine, now - self->last_tick, has_waited);
    self->last_tick = now;
    self->next_tick = (floor(now / period + 0.5) + 1) * period;
    return true;
}

static bool carry_events(driver *self, bool is_tick)
{
    engine *engine = self->engine;
    recorder *recorder = &self->recorder;
    group_phase phase = engine->finished           ? GROUP_ENDED
                        : engine_is_ending(engine) ? GROUP_ENDING
                                                   : GROUP_RUNNING;

    if (self->collector.stage == COLLECTOR_IDLE) {
        recorder->sent_bytes = self->sent_bytes;
        recorder->network_bytes = self->network_bytes;
    }

    bool moved = collector_turn(&self->collector, phase, is_tick);
    recorder_watch_lanes(recorder, recorder_is_on(recorder) && engine_is_transferring(engine));
    moved |= engine->keeps_links && !collector_needs_links(&self->collector);
    engine->keeps_links = collector_needs_links(&self->collector);
    return moved;
}

/* The order goes out ahead of any later response, and takes effect ahead of that one's completion.
 */
static bool heed_order_to_record(driver *self)
{
    return self->collector.stage == COLLECTOR_IDLE && collector_has_work(&self->collector) &&
           carry_events(self, false);
}

static bool outlast_parent(driver *self)
{
    double now = clock_now();

    if (self->orphaned_at == 0)
        self->orphaned_at = now;
    self->engine->lingers_as_orphan = now < self->orphaned_at + orphan_seconds;
    return !self->engine->lingers_as_orphan;
}

static bool turn(driver *self, bool is_waiter)
{
    bool moved = take_mail(self);

    moved |= heed_order_to_record(self);
    if (recorder_is_on(&self->recorder))
        engine_set_time(self->engine, clock_now());
    moved |= engine_turn(self->engine);
    moved |= heed_order_to_record(self);
    moved |= engine_is_lingering_orphan(self->engine) && outlast_parent(self);

    bool is_tick = tick_if_due(self);
    if (member_is_closed(&self->engine->negotiator.member) && !self->is_closed)
        self->is_closed = true;

    bool has_delivered = delivery_run(self);
    if (has_delivered)
        wake_other_waiters(self, is_waiter);
    if (collector_has_work(&self->collector) || self->engine->keeps_links)
        moved |= carry_events(self, is_tick);
    return moved || is_tick || has_delivered;
}

static void disarm(driver *self)
{
    if (self->armed)
        routes_disarm(&self->engine->routes);
    self->armed = false;
}

static void make_bed(driver *self, bed *bed)
{
    double now = clock_now();

    if (self->stirred)
        self->quiet_since = now;
    self->stirred = false;
    self->armed = true;
    self->turns_until_clock = 0;
    bed->count = routes_arm(&self->engine->routes, bed->descriptors);
    bed->seconds = engine_must_poll(self->engine)
                       ? MIN(shortest_nap + (now - self->quiet_since) * nap_share, longest_nap)
                       : INFINITY;
    bed->seconds = MIN(bed->seconds, self->next_tick - now);
    if (engine_is_lingering_orphan(self->engine))
        bed->seconds = MIN(bed->seconds, orphan_seconds / 2);
}

bool pump_run(driver *self, const request *awaited, bed *bed)
{
    bool is_waiter = awaited != NULL;
    idleness idle = {0};

    disarm(self);
    for (;;) {
        bool moved = turn(self, is_waiter);

        /* Heartbeats alone are no reason to expect more. */
        self->stirred |= moved && engine_is_busy(self->engine);
        if (is_waiter ? atomic_load(&awaited->done) : atomic_load(&self->waiters) > 0)
            break;
        if (moved) {
            disarm(self);
            idle.since = 0;
        } else if (self->armed) {
            self->turns_until_clock = 0;
            return false;
        } else if (!patience_linger(self, is_waiter, &idle)) {
            make_bed(self, bed);
        }
    }
    disarm(self);
    return true;
}
