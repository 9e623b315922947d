/* One rank's protocol state: negotiation, the lanes and the links. It has no thread and no clock,
 * and makes progress only when it is given a turn. One thread at a time. */
#ifndef COORDINATOR_ENGINE_H
#define COORDINATOR_ENGINE_H

#include "lane/lane.h"
#include "watchdog/watchdog.h"

typedef struct policy {
    /* The same on every rank. */
    algorithm algorithm;
    device_use device_use;
    /* Only the sequencer's counts. */
    int64_t fusion_threshold;
    /* For the log and the timeouts. NULL for an engine that gets no ticks. */
    const options *options;
    /* What this rank reports as its process's id. */
    int process;
} policy;

typedef struct engine {
    routes routes;
    team everyone;
    negotiator negotiator;
    watchdog watchdog;
    lane lanes[LANE_COUNT];
    offload offload;

    request_queue completed;
    /* Why the lanes cannot go on. Its status is ROUNDEL_OK while they can. */
    roundel_fault breakage;
    request *farewell;
    /* The group had ended before the farewell came. */
    bool farewell_was_late;
    /* Since the last tick. */
    bool has_moved_data;
    /* Seconds for which the group has been ending, with nothing moving. */
    double lingered;
    /* After a shutdown, the links stay open while the owner sets this. */
    bool keeps_links;
    /* Likewise after the loss of its parent, which leaves it no way to tell the others why it goes.
     * They would blame this rank if they noticed it first. */
    bool lingers_as_orphan;
    bool halted;
    /* The group has ended, and the links are closed. */
    bool finished;
} engine;

/* Takes over the links. `self` must not move afterwards. False if memory ran out; free it all the
 * same. No request may be left when it is freed. */
bool engine_init(engine *self, const routes *routes, const kernel_set *kernels, policy policy);
void engine_free(engine *self);

/* Takes all of `submitted`, which is whole op groups. */
void engine_submit(engine *self, request_queue *submitted);

/* The time for the history of whatever happens next. */
void engine_set_time(engine *self, double now);

/* Does a bounded amount of work. False if it can only wait, for a link or a submission. */
bool engine_turn(engine *self);

/* Call it straight after a turn, once in each of the watchdog's periods until it has finished.
 * `has_waited` is whether a thread has waited for a request since the last time. */
void engine_tick(engine *self, double elapsed, bool has_waited);

/* The next request that nothing refers to any more, or NULL. */
request *engine_take_completed(engine *self);

/* Ends the group here and now, without a word to the others, who find this rank lost. */
void engine_abandon(engine *self, const roundel_fault *why);

static inline bool engine_lane_is_idle(const engine *self, lane_kind kind)
{
    return lane_is_idle(&self->lanes[kind]) && self->negotiator.member.planned[kind].head == NULL;
}

static inline bool engine_is_broken(const engine *self)
{
    return self->breakage.status != ROUNDEL_OK;
}

static inline bool engine_device_is_busy(const engine *self)
{
    return self->offload.finished < self->offload.given;
}

/* Whether it needs turns even if nothing more is submitted. */
bool engine_is_busy(const engine *self);

/* Whether peers are exchanging data with this rank at the moment. */
bool engine_is_transferring(const engine *self);

/* Whether the group has been closed, and every batch that was planned is over. */
bool engine_is_ending(const engine *self);

bool engine_is_lingering_orphan(const engine *self);

/* Whether it waits for a transport to run a collective, or for the device. */
bool engine_awaits_transport(const engine *self);

/* Whether it expects bytes of which no descriptor will tell. */
bool engine_must_poll(const engine *self);

/* Fills in the counters that concern batches, memory and links. */
void engine_count(const engine *self, roundel_counters *counters);

#endif
