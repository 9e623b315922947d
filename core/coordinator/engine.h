/* One rank's protocol state: negotiation, the lane and the links. It has no thread and no clock,
 * and makes progress only when it is given a turn. One thread at a time. */
#ifndef COORDINATOR_ENGINE_H
#define COORDINATOR_ENGINE_H

#include "lane/lane.h"
#include "negotiation/negotiator.h"

typedef struct engine {
    routes routes;
    team everyone;
    negotiator negotiator;
    lane lane;

    request_queue completed;
    /* Why the lane cannot go on. Its status is ROUNDEL_OK while it can. */
    roundel_fault breakage;
    request *farewell;
    /* The group has ended, and the links are closed. */
    bool finished;
} engine;

/* Takes over the links. `self` must not move afterwards. False if memory ran out; free it all the
 * same. No request may be left when it is freed. */
bool engine_init(engine *self, const routes *routes, const kernel_set *kernels, policy policy);
void engine_free(engine *self);

/* A request without a collective is a farewell: it ends the group, and completes after the rest. */
void engine_submit(engine *self, request *request);

/* Does a bounded amount of work. False if it can only wait, for a link or a submission. */
bool engine_turn(engine *self);

/* The next request that nothing refers to any more, or NULL. */
request *engine_take_completed(engine *self);

/* Ends the group here and now, without a word to the others, who find this rank lost. */
void engine_abandon(engine *self, const roundel_fault *why);

/* Whether it needs turns even if nothing more is submitted. */
bool engine_is_busy(const engine *self);

/* Whether peers are exchanging data with this rank at the moment. */
bool engine_is_transferring(const engine *self);

size_t engine_scratch_bytes(const engine *self);

#endif
