#include "event_loop.h"

#include <math.h>

#include "clock.h"

/* Polling adds at most this share to a wait, and an idle job polls 20 times a second. */
static const double poll_share = 1.0 / 16;
static const double shortest_poll_seconds = 20e-6;
static const double longest_poll_seconds = 0.05;

/* A process that is killed may be put off the core between closing one socket and the next. */
static const double linger_seconds = 0.05;
/* Any parent but rank 0 has its own on another host, which takes most of a second to tell a death
 * from a firewall's resets, and only then tells the others. */
static const double linger_seconds_below_relay = 1;

enum {
    /* Few enough that even turns which move a whole chunk each do not delay a tick. */
    TURNS_PER_CLOCK = 16
};

static void add_counters(const void *user, uint64_t counters[COUNTER_COUNT])
{
    const event_loop *self = user;
    roundel_counters own = completion_read_counters(&self->completion);

    counters[COUNTER_STEPS] += step_counter_read(&self->steps);
    counters[COUNTER_OPERATIONS] += own.operations;
    counters[COUNTER_BYTES] += own.bytes;
    counters[COUNTER_SENT_BYTES] += own.sent_bytes;
    counters[COUNTER_NETWORK_BYTES] += own.network_bytes;
    counters[COUNTER_BLOCKED] += (uint64_t)(own.blocked_seconds * 1e6);
}

void event_loop_init(event_loop *self, engine *engine, timeline *timeline,
                     pthread_mutex_t *blocked_lock)
{
    *self = (event_loop){.engine = engine, .timeline = timeline, .now = clock_now()};
    self->last_tick = self->now;
    completion_init(&self->completion, engine, &timeline->recorder, blocked_lock);
    engine->teardown.lingers_after_parent = true;
    engine->watchdog.source = (counter_source){add_counters, self};
    if (engine->watchdog.inspector != NULL)
        status_server_open(&self->status_server, engine->options, &engine->watchdog.earlier.job);
}

void event_loop_free(event_loop *self)
{
    status_server_close(&self->status_server);
}

/* It comes before the turn, so that what has ended a sleep is not dated before that sleep. */
static bool read_clock_if_due(event_loop *self)
{
    if (--self->turns_until_clock > 0 && !self->is_armed)
        return false;
    /* A thread that is about to sleep may not be back for long, so its next turn looks again. */
    self->turns_until_clock = self->is_armed ? 0 : TURNS_PER_CLOCK;

    double now = clock_now();
    engine_advance_timer(self->engine, now - self->now);
    self->now = now;
    return true;
}

/* Ticks fall on whole multiples of the period, so that a host's ranks wake together. */
static bool tick_if_due(event_loop *self)
{
    engine *engine = self->engine;
    double period = engine->watchdog.period;
    double now = self->now;

    if (engine->teardown.is_finished) {
        status_server_close(&self->status_server);
        self->next_tick = INFINITY;
    }
    if (now < self->next_tick)
        return false;

    bool has_waited = atomic_exchange(&self->has_waited, false) || self->blocked_threads > 0;
    status_server_serve(&self->status_server, engine->watchdog.inspector);
    engine_tick(engine, now - self->last_tick, has_waited);
    self->last_tick = now;
    self->next_tick = (floor(now / period + 0.5) + 1) * period;
    return true;
}

static group_phase phase_of(const engine *engine)
{
    if (engine->teardown.is_finished)
        return GROUP_ENDED;
    return engine_is_ending(engine) ? GROUP_ENDING : GROUP_RUNNING;
}

static bool collect_trace(event_loop *self, bool is_tick)
{
    engine *engine = self->engine;
    collector *collector = &self->timeline->collector;
    recorder *recorder = &self->timeline->recorder;

    bool moved = collector_turn(collector, phase_of(engine), is_tick);
    bool needs_links = collector_needs_links(collector);
    recorder_watch_lanes(recorder,
                         recorder_is_on(recorder) && lane_set_is_transferring(&engine->lanes));
    moved |= engine->teardown.keeps_links && !needs_links;
    engine->teardown.keeps_links = needs_links;
    return moved;
}

/* The command to record goes out ahead of any later response, and takes effect before that
 * response's requests complete. */
static bool start_trace_if_asked(event_loop *self)
{
    const collector *collector = &self->timeline->collector;

    return collector->stage == COLLECTOR_IDLE && collector_has_work(collector) &&
           collect_trace(self, false);
}

/* True once a rank that has lost its parent has lingered for long enough. */
static bool stop_lingering_if_due(event_loop *self)
{
    teardown *teardown = &self->engine->teardown;

    if (!teardown_is_lingering(teardown))
        return false;

    bool is_below_relay = self->engine->control.tree.parent != 0;
    double seconds = is_below_relay ? linger_seconds_below_relay : linger_seconds;
    double now = clock_now();
    if (self->parent_lost_at == 0)
        self->parent_lost_at = now;
    teardown->lingers_after_parent = now < self->parent_lost_at + seconds;
    return !teardown->lingers_after_parent;
}

/* True only in the turn in which the shutdown is over. */
static bool note_shutdown(event_loop *self)
{
    return engine_has_shut_down(self->engine) && !atomic_exchange(&self->has_shut_down, true);
}

turn_result event_loop_turn(event_loop *self, bool has_waiters)
{
    engine *engine = self->engine;
    bool moved = start_trace_if_asked(self);
    bool has_read_clock = read_clock_if_due(self);

    if (recorder_is_on(&self->timeline->recorder))
        engine_set_time(engine, clock_now());
    engine->has_waiters = has_waiters;
    moved |= engine_turn(engine);
    moved |= start_trace_if_asked(self);
    moved |= self->has_ended && stop_lingering_if_due(self);

    bool is_tick = has_read_clock && tick_if_due(self);
    if (engine_cause_of_end(engine) != NULL && !self->has_ended) {
        self->has_ended = true;
        moved = true;
    }

    bool has_completed = completion_run(&self->completion, engine);
    has_completed |= self->has_ended && note_shutdown(self);
    if (collector_has_work(&self->timeline->collector) || engine->teardown.keeps_links)
        moved |= collect_trace(self, is_tick);
    moved |= is_tick || has_completed;

    /* Heartbeats alone are no reason to expect more. */
    self->expects_more |= moved && engine_is_busy(engine);
    return (turn_result){moved, has_completed};
}

void event_loop_arm(event_loop *self, wait_set *out)
{
    engine *engine = self->engine;
    double now = clock_now();

    if (self->expects_more)
        self->quiet_since = now;
    self->expects_more = false;
    self->is_armed = true;

    out->count = routes_arm(&engine->routes, out->descriptors);
    out->seconds = self->next_tick - now;
    if (engine_must_poll(engine)) {
        double interval = shortest_poll_seconds + (now - self->quiet_since) * poll_share;

        out->seconds = MIN(out->seconds, MIN(interval, longest_poll_seconds));
    }
    if (teardown_is_lingering(&engine->teardown))
        out->seconds = MIN(out->seconds, linger_seconds / 2);
}

void event_loop_disarm(event_loop *self)
{
    if (self->is_armed)
        routes_disarm(&self->engine->routes);
    self->is_armed = false;
}
