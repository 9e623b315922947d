#include "pair_lanes.h"

#include <stdlib.h>

void pair_lanes_init(pair_lanes *self, const lane_config *config)
{
    *self = (pair_lanes){.config = config, .limit = MAX_PAIR_LANES};
}

void pair_lanes_free(pair_lanes *self)
{
    for (int i = 0; i < self->count; i++) {
        lane_free(self->lanes[i]);
        free(self->lanes[i]);
    }
}

/* Some links hold what is sent on a channel in one place, whoever it is for. There a later send
 * could take up the room that an earlier one needs, so all sends over such a link share a lane. */
static scope_id key_of(const routes *routes, const request *first)
{
    const team *pair = first->team;
    const route *route = routes_to(routes, pair->members[1 - pair->index]);
    bool is_send = first->signature.params.root == pair->rank;

    if (is_send && (route_is_mapped(route) || route->transport->flushed != NULL))
        return (scope_id)(route - routes->by);
    return first->key.scope;
}

/* The lane that is running for that key, or else an idle one, or else `count`. */
static int find_lane(const pair_lanes *self, scope_id lane_key)
{
    int idle = self->count;

    for (int i = 0; i < self->count; i++) {
        if (lane_is_idle(self->lanes[i]))
            idle = MIN(idle, i);
        else if (self->keys[i] == lane_key)
            return i;
    }
    return idle;
}

static bool add_lane(pair_lanes *self)
{
    lane *added = malloc(sizeof *added);

    if (added == NULL)
        return false;
    lane_init(added, self->config, LANE_PAIR + self->count, NULL);
    self->lanes[self->count++] = added;
    return true;
}

/* False if memory ran out. */
static bool assign_lanes(pair_lanes *self)
{
    while (self->queue.head != NULL) {
        scope_id lane_key = key_of(self->config->routes, self->queue.head);
        int index = find_lane(self, lane_key);

        if (index == self->limit)
            break;
        if (index == self->count && !add_lane(self))
            return false;

        request_queue group = queue_pop_group(&self->queue);
        queue_splice(&self->lanes[index]->queue, &group);
        self->keys[index] = lane_key;
        self->has_running = true;
    }
    return true;
}

outcome pair_lanes_advance(pair_lanes *self, double now, request_queue *completed,
                           roundel_fault *fault)
{
    outcome best = OUTCOME_WAITING;
    bool has_running = false;

    if (!assign_lanes(self)) {
        (void)fail_no_memory(fault);
        return OUTCOME_BROKEN;
    }
    for (int i = 0; i < self->count; i++) {
        lane *each = self->lanes[i];

        each->now = now;
        outcome result = lane_advance(each, completed, fault);
        if (result == OUTCOME_BROKEN)
            return result;
        best = MAX(best, result);
        has_running |= !lane_is_idle(each);
    }
    self->has_running = has_running;
    return best;
}

void pair_lanes_abort(pair_lanes *self, request_queue *aborted)
{
    for (int i = 0; i < self->count; i++)
        lane_abort(self->lanes[i], aborted);
    queue_splice(aborted, &self->queue);
    self->has_running = false;
}
