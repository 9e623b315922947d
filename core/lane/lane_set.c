#include "lane_set.h"

#include "collectives/served.h"
#include "proposal.h"

/* Only what is matched can run in it. */
static int file_for_arena(const routes *routes, algorithm algorithm)
{
    const route *local = &routes->by[ROUTE_LOCAL];
    bool is_useful = proposals_reach(routes) && algorithm == ALGORITHM_AUTO;

    return is_useful && local->transport->mapping->file != NULL
               ? local->transport->mapping->file(local->link)
               : -1;
}

void lane_set_init(lane_set *self, routes *routes, const kernel_set *kernels, algorithm algorithm,
                   backend_config backend)
{
    *self = (lane_set){.config = {routes, kernels,
                                  algorithm < ALGORITHM_TREE ? algorithm : ALGORITHM_AUTO,
                                  &self->residuals},
                       .residuals = RESIDUAL_TABLE_EMPTY};
    backend_init(&self->backend, routes, backend);
    lane_init(&self->bulk, &self->config, LANE_BULK, &self->backend);
    lane_init(&self->urgent, &self->config, LANE_URGENT, NULL);
    lane_init(&self->ordered, &self->config, LANE_ORDERED, NULL);
    lane_init(&self->matched, &self->config, LANE_BULK, NULL);
    self->matched.transfer.channel = MATCHED_CHANNEL;
    self->matched.batch.arena = &self->arena;
    arena_init(&self->arena, file_for_arena(routes, self->config.algorithm), routes->rank);
    pair_lanes_init(&self->pairs, &self->config);
}

bool lane_set_use_servers(lane_set *self, server_pool *servers)
{
    return lane_use_servers(&self->bulk, servers) && lane_use_servers(&self->urgent, servers) &&
           lane_use_servers(&self->ordered, servers);
}

void lane_set_free(lane_set *self)
{
    lane_free(&self->bulk);
    lane_free(&self->urgent);
    lane_free(&self->ordered);
    lane_free(&self->matched);
    pair_lanes_free(&self->pairs);
    backend_free(&self->backend);
    arena_free(&self->arena);
    residual_table_free(&self->residuals);
}

void lane_set_add(lane_set *self, request_queue planned[LANE_COUNT])
{
    queue_splice(&self->bulk.queue, &planned[LANE_BULK]);
    queue_splice(&self->urgent.queue, &planned[LANE_URGENT]);
    queue_splice(&self->ordered.queue, &planned[LANE_ORDERED]);
    queue_splice(&self->pairs.queue, &planned[LANE_PAIR]);
}

void lane_set_set_time(lane_set *self, double now)
{
    self->now = self->bulk.now = self->urgent.now = self->ordered.now = self->matched.now = now;
}

/* Each of these says whether anything moved. */

static inline bool advance_lane(lane_set *self, lane *lane)
{
    return !lane_is_idle(lane) && !lane_set_is_broken(self) &&
           lane_advance(lane, &self->completed, &self->breakage) != OUTCOME_WAITING;
}

static bool advance_pairs(lane_set *self)
{
    return !pair_lanes_are_idle(&self->pairs) && !lane_set_is_broken(self) &&
           pair_lanes_advance(&self->pairs, self->now, &self->completed, &self->breakage) !=
               OUTCOME_WAITING;
}

static bool poll_backend(lane_set *self)
{
    return backend_is_busy(&self->backend) && !lane_set_is_broken(self) &&
           backend_poll(&self->backend, &self->completed, &self->breakage) != OUTCOME_WAITING;
}

/* Other work waits for urgent work, which cannot deadlock while every peer puts that first too.
 * What was matched was submitted before anything that the bulk lane has, and so goes before it. */
outcome lane_set_advance(lane_set *self, bool honours_priority)
{
    bool moved = advance_lane(self, &self->urgent);

    moved |= advance_lane(self, &self->ordered);
    if (lane_is_idle(&self->urgent) || !honours_priority) {
        moved |= advance_lane(self, &self->matched);
        if (lane_is_idle(&self->matched) || !honours_priority)
            moved |= advance_lane(self, &self->bulk);
        moved |= advance_pairs(self);
    }
    moved |= poll_backend(self);
    if (!moved)
        return OUTCOME_WAITING;
    return lane_set_is_broken(self) ? OUTCOME_BROKEN : OUTCOME_DONE;
}

void lane_set_abort(lane_set *self, const roundel_fault *why)
{
    request_queue aborted = {0};

    backend_abort(&self->backend, &aborted);
    lane_abort(&self->bulk, &aborted);
    lane_abort(&self->urgent, &aborted);
    lane_abort(&self->ordered, &aborted);
    lane_abort(&self->matched, &aborted);
    pair_lanes_abort(&self->pairs, &aborted);
    for (request *each = aborted.head; each != NULL; each = each->next)
        request_fail(each, why->status, why->message);
    queue_splice(&self->completed, &aborted);
}

bool lane_set_awaits_backend(const lane_set *self)
{
    return self->bulk.batch.pending_call != NULL || backend_is_busy(&self->backend);
}

bool lane_set_awaits_links(const lane_set *self)
{
    return !lane_is_idle(&self->urgent) || !lane_is_idle(&self->ordered) ||
           !lane_is_idle(&self->matched) || !pair_lanes_are_idle(&self->pairs) ||
           (!lane_is_idle(&self->bulk) &&
            (self->bulk.batch.pending_call == NULL || self->bulk.batch.call_runs_beside_pass));
}

static void count_lane(const lane *lane, roundel_counters *counters)
{
    counters->batches += lane->batches_done;
    counters->scratch_bytes += lane->transfer.scratch.bytes + served_footprint(lane->batch.served);
    counters->sent_bytes += lane->transfer.sent_bytes;
    counters->network_bytes += lane->transfer.network_bytes;
}

void lane_set_count(const lane_set *self, roundel_counters *counters)
{
    count_lane(&self->bulk, counters);
    count_lane(&self->urgent, counters);
    count_lane(&self->ordered, counters);
    count_lane(&self->matched, counters);
    for (int i = 0; i < self->pairs.count; i++)
        count_lane(self->pairs.lanes[i], counters);
}
