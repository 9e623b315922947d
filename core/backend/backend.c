#include "backend.h"

#include <stdlib.h>

#include "collectives/collectives.h"
#include "collectives/moves.h"
#include "collectives/served.h"
#include "task.h"

void backend_init(backend *self, routes *routes, backend_config config)
{
    *self = (backend){.config = config, .routes = routes};
}

void backend_free(backend *self)
{
    free(self->teams.items);
    staging_free(&self->staging);
}

void backend_note_submitted(backend *self, const request_queue *submitted)
{
    for (const request *each = submitted->head; each != NULL && self->device == NULL;
         each = each->next) {
        self->device = each->device.opened;
        if (self->device != NULL)
            self->routes->by[ROUTE_BACKEND] = (route){&self->device->transport, self->device->link};
    }
}

/* A team costs the transport time and device memory. So a send goes within the whole job's if that
 * is connected, and otherwise both directions of a pair have one. */
static scope_id scope_of(const backend *self, const batch *batch)
{
    const device_team *everyone = device_teams_find(&self->teams, ROUNDEL_ALL_RANKS);

    if (!collective_traits_of(batch_params(batch)->collective)->has_peer)
        return batch->requests.head->key.scope;
    if (everyone != NULL && everyone->has_run && DEVICE_HAS(self->device, sends))
        return ROUNDEL_ALL_RANKS;
    return scope_of_pair(batch->team->members[0], batch->team->members[1]);
}

static device_team *team_of(const backend *self, const batch *batch)
{
    return device_teams_find(&self->teams, scope_of(self, batch));
}

/* A transport's own collectives */

static bool is_device_route(const backend *self)
{
    return self->route == &self->routes->by[ROUTE_BACKEND];
}

static int run_task(batch *batch, roundel_fault *fault)
{
    backend *self = batch->hooks.context;
    int result = self->route->transport->run(self->route->link, &self->task, fault);

    if (result > 0 && is_device_route(self))
        in_flight_add_task(&self->in_flight, batch->requests.head);
    return result;
}

static void address_to_device_team(backend *self, const batch *batch, roundel_task *task)
{
    const team *pair = batch->team;
    const team *everyone = self->config.everyone;
    device_team *chosen = team_of(self, batch);

    if (chosen->scope == ROUNDEL_ALL_RANKS && task->team != ROUNDEL_ALL_RANKS) {
        task->collective = task->root == task->own ? ROUNDEL_SEND : ROUNDEL_RECEIVE;
        task->members = everyone->members;
        task->member_count = everyone->size;
        task->own = everyone->index;
        task->root = pair->members[1 - pair->index];
    }
    task->team = chosen->scope;
    task->invitation = &chosen->invitation;
    chosen->has_run = true;
}

static bool hand_off(batch *batch, roundel_collective collective, const piece *inputs,
                     const piece *outputs, size_t width)
{
    backend *self = batch->hooks.context;
    roundel_task *task = &self->task;

    if (!task_describe(task, batch, collective))
        return false;
    task->inputs = inputs;
    task->outputs = outputs;
    task->width = width;
    if (is_device_route(self)) {
        address_to_device_team(self, batch, task);
    } else if (collective_traits_of(collective)->reduces) {
        host_arithmetic_init(&self->arithmetic, batch);
        task->arithmetic = &self->arithmetic.table;
    }
    batch->pending_call = run_task;
    return true;
}

/* Device memory */

static bool place_on_device(batch *batch, request *owner, piece place, char **out)
{
    (void)batch;
    *out = device_admit_result(owner, place);
    return true;
}

static void fail_unsupported(const backend *self, batch *batch, const roundel_fault *unsupported)
{
    roundel_fault why;

    fault_set(&why, unsupported->status, "ROUNDEL_TRANSPORT asks for %s, but %s",
              self->device->transport.name, unsupported->message);
    EACH_REQUEST (batch)
        request_fail(each, why.status, why.message);
}

/* The team has compared its devices. */
static bool run_for_team(backend *self, batch *batch, pass *out)
{
    const op_params *params = batch_params(batch);
    const roundel_fault *unsupported = &team_of(self, batch)->unsupported;
    bool is_pair = collective_traits_of(params->collective)->has_peer;

    if (unsupported->status != ROUNDEL_OK && self->config.device_use == DEVICE_ALWAYS) {
        fail_unsupported(self, batch, unsupported);
        return true;
    }
    if (!task_describe(&self->task, batch, is_pair ? ROUNDEL_BROADCAST : params->collective))
        return false;
    if (unsupported->status != ROUNDEL_OK || !device_calls(self->device)->serves(&self->task))
        return staging_begin(&self->staging, self->device, batch);

    self->route = &self->routes->by[ROUTE_BACKEND];
    batch->hooks = (batch_hooks){hand_off, place_on_device, self};
    return first_phase_of(params)(batch, out);
}

static bool after_invitation(batch *batch, pass *out)
{
    backend *self = batch->hooks.context;

    team_of(self, batch)->invitation = *(const roundel_card *)batch->state;
    return run_for_team(self, batch, out);
}

static int make_invitation(batch *batch, roundel_fault *fault)
{
    const backend *self = batch->hooks.context;

    return device_calls(self->device)->invite(self->device->link, batch->state, fault);
}

static bool share_invitation(batch *batch, pass *out)
{
    batch->state = batch_allocate(batch, batch->team->size, sizeof(roundel_card));
    batch->pending_call = batch->team->index == 0 ? make_invitation : NULL;
    batch->next = after_invitation;
    return batch->state != NULL &&
           move_gather_evenly(batch, out, batch->state, sizeof(roundel_card));
}

static void log_choice(const backend *self, const team *team, const roundel_fault *unsupported)
{
    const options *options = self->config.options;

    if (options == NULL || team->index > 0)
        return;
    if (unsupported->status == ROUNDEL_OK)
        log_line(options, LOG_INFO,
                 "device tensors of %d ranks use %s, as each has a device of its own", team->size,
                 self->device->transport.name);
    else if (self->config.device_use != DEVICE_ALWAYS)
        log_line(options, LOG_WARNING, "device tensors go through host memory, because %s",
                 unsupported->message);
}

static bool after_reports(batch *batch, pass *out)
{
    backend *self = batch->hooks.context;
    int count = batch->team->size;

    /* A rank that joined before its first tensor may get a device, so the team is asked again. */
    if (!device_reports_are_complete(batch->state, count))
        return staging_begin(&self->staging, self->device, batch);

    const device_team *team =
        device_teams_add(&self->teams, scope_of(self, batch), batch->state, count, batch->topology);
    if (team == NULL)
        return false;
    log_choice(self, batch->team, &team->unsupported);
    return team->unsupported.status == ROUNDEL_OK ? share_invitation(batch, out)
                                                  : run_for_team(self, batch, out);
}

/* Only the host can compute between passes, as Adasum and sparse rows do, or round to int8. And
 * only its links reach the servers. */
static bool needs_host(const backend *self, const batch *batch)
{
    const op_params *params = batch_params(batch);
    int64_t bytes = 0;

    EACH_REQUEST (batch)
        bytes += request_bytes(each);
    return params->reduction == ROUNDEL_ADASUM || params->collective == ROUNDEL_SPARSE_ALLREDUCE ||
           params->wire_dtype == ROUNDEL_INT8 ||
           (self->config.device_use != DEVICE_ALWAYS &&
            served_helps(batch, MIN(bytes, STAGING_WINDOW_BYTES)));
}

static bool begin_on_device(batch *batch, pass *out)
{
    backend *self = batch->hooks.context;

    if (self->config.device_use == DEVICE_NEVER || needs_host(self, batch))
        return staging_begin(&self->staging, self->device, batch);
    if (team_of(self, batch) != NULL)
        return run_for_team(self, batch, out);

    device_report *all = batch->state = batch_allocate(batch, batch->team->size, sizeof *all);
    if (all == NULL)
        return false;
    all[batch->team->index] = device_report_of(self->device, batch->team->rank);
    batch->next = after_reports;
    return move_gather_evenly(batch, out, all, sizeof *all);
}

/* A set's removal comes down the lane after the set's last batch, and so at one point for all. */

static scope_id removed_set(const batch *batch)
{
    return (scope_id)batch->requests.head->count;
}

static int forget_set(batch *batch, roundel_fault *fault)
{
    const route *route = ((const backend *)batch->hooks.context)->route;

    return route->transport->forget(route->link, removed_set(batch), fault);
}

static bool remove_set_on_device(batch *batch, pass *out)
{
    backend *self = batch->hooks.context;
    device_team *team = device_teams_find(&self->teams, removed_set(batch));

    (void)out;
    if (team == NULL)
        return true;
    if (team->unsupported.status == ROUNDEL_OK) {
        self->route = &self->routes->by[ROUTE_BACKEND];
        batch->pending_call = forget_set;
    }
    device_teams_remove(&self->teams, team);
    return true;
}

/* Batches */

/* A transport's own collectives can neither narrow what travels nor leave out all but two ranks. */
static bool suits_host_transport(const backend *self, const op_params *params)
{
    return self->config.runs_host_collectives && params->wire_dtype == 0 &&
           !collective_traits_of(params->collective)->has_peer;
}

void backend_begin_batch(backend *self, batch *batch)
{
    const op_params *params = batch_params(batch);
    bool is_on_host = params->memory == ROUNDEL_MEMORY_HOST;

    batch_begin(batch, is_on_host ? first_phase_of(params) : begin_on_device);
    batch->hooks.context = self;
    if (is_on_host && suits_host_transport(self, params)) {
        self->route = &self->routes->by[ROUTE_REMOTE];
        batch->hooks.move = hand_off;
    }
    if (params->collective == COLLECTIVE_REMOVE_SET) {
        batch->pending_call = batch->hooks.move != NULL ? forget_set : NULL;
        batch->next = remove_set_on_device;
    }
}

void backend_end_batch(backend *self, batch *batch, request_queue *completed)
{
    request_queue ended = {0};

    if (batch->hooks.move == NULL) {
        batch_end(batch, completed);
        return;
    }
    batch_end(batch, &ended);
    in_flight_take(&self->in_flight, &ended, completed);
}

outcome backend_poll(backend *self, request_queue *completed, roundel_fault *fault)
{
    return in_flight_poll(&self->in_flight, self->device, completed, fault);
}

void backend_abort(backend *self, request_queue *aborted)
{
    in_flight_abort(&self->in_flight, aborted);
}
