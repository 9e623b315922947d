/* One rank's protocol state: negotiation, the lanes and the links. It has no thread and no clock,
 * and makes progress only when it is given a turn. One thread at a time. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "collectives/served.h"
#include "matcher.h"
#include "teardown.h"
#include "watchdog/watchdog.h"

typedef struct engine_config {
    const kernel_set *kernels;
    /* These three are the same on every rank. */
    algorithm algorithm;
    device_use device_use;
    int64_t fusion_threshold;
    /* For the log and the timeouts. NULL for an engine that gets no ticks. */
    const options *options;
    /* What this rank reports as its process's id. */
    int process;
    /* If the job has servers, as shares_divide() takes them. They outlive the engine. */
    const double *server_rates;
} engine_config;

typedef struct engine {
    const options *options;
    routes routes;
    team everyone;
    control control;
    negotiator negotiator;
    watchdog watchdog;
    server_pool servers;
    lane_set lanes;
    matcher matcher;
    teardown teardown;
    /* Of the operations that were piggybacked, and so never reached a lane. */
    roundel_counters piggybacked;
    passed_inputs passed_inputs;
    /* Some thread is waiting for a request. The owner keeps it up to date. */
    bool has_waiters;
    /* That thread has a core to itself, on which it may as well spin. The owner sets it. */
    bool may_spin;
    /* Since the last tick, and since the last turn. */
    bool has_moved_data;
    bool has_ticked;
    bool has_frozen_neighbour;
} engine;

/* Takes over the links. `self` must not move afterwards. False if memory ran out; free it all the
 * same. No request may be left when it is freed. */
bool engine_init(engine *self, const routes *routes, const engine_config *config);
void engine_free(engine *self);

/* Takes all of `submitted`, which is whole op groups. */
void engine_submit(engine *self, request_queue *submitted);

/* Ends the group, after what has been submitted. The second is true once every request has been
 * taken and the links are closed, and `teardown.shutdown_result` then says how it went. */
void engine_shut_down(engine *self);
bool engine_has_shut_down(const engine *self);

/* The time for the history of whatever happens next. */
void engine_set_time(engine *self, double now);

/* Time has passed, by a clock that the owner has read anyway. It times the waits for late ranks. */
void engine_advance_timer(engine *self, double elapsed);

/* Does a bounded amount of work. False if it can only wait, for a link or a submission. */
bool engine_turn(engine *self);

/* Call it straight after a turn, once in each of the watchdog's periods until it has finished.
 * `has_waited` is whether a thread has waited for a request since the last time. */
void engine_tick(engine *self, double elapsed, bool has_waited);

/* The next request that nothing refers to any more, or NULL. */
request *engine_take_completed(engine *self);

/* Why the group has ended, which never changes, or NULL while it runs. */
static inline const roundel_fault *engine_cause_of_end(const engine *self)
{
    return member_is_closed(&self->negotiator.member) ? &self->negotiator.member.cause : NULL;
}

/* Whether the group has been closed, and every batch that was planned is over. */
bool engine_is_ending(const engine *self);

/* Whether it needs turns even if nothing more is submitted. */
bool engine_is_busy(const engine *self);

/* Whether it expects bytes of which no descriptor will tell. */
bool engine_must_poll(const engine *self);

/* The counters that concern batches, memory and links. The others are zero. */
roundel_counters engine_count(const engine *self);
const in_flight *engine_device_tasks(const engine *self);

#endif
