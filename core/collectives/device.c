/* Chooses the way for a batch in device memory. A rank knows its device only once it has submitted
 * a tensor, so a team's members compare theirs at its first such batch, and all conclude the same.
 */
#include <stdlib.h>
#include <string.h>

#include "collectives.h"
#include "moves.h"
#include "offload.h"

typedef struct credentials {
    roundel_card device;
    int32_t rank;
    /* A rank that joined before its first tensor has none. */
    uint16_t has_device;
    uint16_t has_collectives;
} credentials;

device_team *device_team_find(offload *self, scope_id scope)
{
    for (size_t i = 0; i < self->teams.count; i++) {
        if (self->teams.items[i].scope == scope)
            return &self->teams.items[i];
    }
    return NULL;
}

static device_team *team_of(batch *self)
{
    return device_team_find(self->offload, self->requests.head->key.scope);
}

static bool dispatch(batch *self, pass *out)
{
    const op_params *params = batch_params(self);
    const roundel_fault *obstacle = &team_of(self)->obstacle;
    const route *device = &self->offload->routes->by[ROUTE_DEVICE];

    if (obstacle->status != ROUNDEL_OK && self->offload->device_use == DEVICE_ALWAYS) {
        roundel_fault why;

        fault_set(&why, obstacle->status, "ROUNDEL_TRANSPORT asks for %s, but %s",
                  device->transport->name, obstacle->message);
        EACH_REQUEST (self)
            request_fail(each, why.status, why.message);
        return true;
    }

    bool is_pair = collective_traits_of(params->collective)->has_peer;
    if (!task_describe(self, is_pair ? ROUNDEL_BROADCAST : params->collective))
        return false;
    if (obstacle->status != ROUNDEL_OK || !device->transport->device->serves(&self->offload->task))
        return begin_staged(self, out);
    self->backend = device;
    return first_phase_of(params)(self, out);
}

static bool after_invitations(batch *self, pass *out)
{
    team_of(self)->invitation = *(const roundel_card *)self->state;
    return dispatch(self, out);
}

static int invite(batch *self, roundel_fault *fault)
{
    const port *port = self->offload->routes->port;

    return port_device(port)->invite(port->link, self->state, fault);
}

static bool share_invitation(batch *self, pass *out)
{
    self->state = batch_allocate(self, self->team->size, sizeof(roundel_card));
    self->errand = self->team->index == 0 ? invite : NULL;
    self->next = after_invitations;
    return self->state != NULL && move_gather_evenly(self, out, self->state, sizeof(roundel_card));
}

static int compare_credentials(const void *left, const void *right)
{
    const credentials *a = left;
    const credentials *b = right;
    int order = memcmp(&a->device, &b->device, sizeof a->device);

    return order != 0 ? order : a->rank - b->rank;
}

static void find_obstacle(const batch *self, credentials *all, roundel_fault *obstacle)
{
    qsort(all, (size_t)self->team->size, sizeof *all, compare_credentials);
    for (int i = 0; i < self->team->size && obstacle->status == ROUNDEL_OK; i++) {
        rank_label label = topology_label(self->topology, all[i].rank);

        if (!all[i].has_collectives)
            fault_set(obstacle, ROUNDEL_ERROR_INVALID,
                      "%s has no NCCL; `roundel info` there says why", label.string);
        else if (i > 0 && memcmp(&all[i - 1].device, &all[i].device, sizeof all->device) == 0)
            fault_set(obstacle, ROUNDEL_ERROR_INVALID, "%s and %s use the same device",
                      topology_label(self->topology, all[i - 1].rank).string, label.string);
    }
}

static void announce(const batch *self, const roundel_fault *obstacle)
{
    const offload *offload = self->offload;

    if (offload->options == NULL || self->team->index > 0)
        return;
    if (obstacle->status == ROUNDEL_OK)
        log_line(offload->options, LOG_INFO,
                 "device tensors of %d ranks use %s, as each has a device of its own",
                 self->team->size, offload->routes->port->transport->name);
    else if (offload->device_use != DEVICE_ALWAYS)
        log_line(offload->options, LOG_WARNING, "device tensors go through host memory, because %s",
                 obstacle->message);
}

static bool after_credentials(batch *self, pass *out)
{
    credentials *all = self->state;
    device_team team = {.scope = self->requests.head->key.scope};

    /* That may change, so the team is asked again next time. */
    for (int i = 0; i < self->team->size; i++) {
        if (!all[i].has_device)
            return begin_staged(self, out);
    }

    find_obstacle(self, all, &team.obstacle);
    announce(self, &team.obstacle);
    return array_push(&self->offload->teams, team) &&
           (team.obstacle.status == ROUNDEL_OK ? share_invitation : dispatch)(self, out);
}

bool begin_on_device(batch *self, pass *out)
{
    const op_params *params = batch_params(self);
    const port *port = self->offload->routes->port;

    /* These two compute between their passes, which only the host can do. */
    if (self->offload->device_use == DEVICE_NEVER || params->reduction == ROUNDEL_ADASUM ||
        params->collective == ROUNDEL_SPARSE_ALLREDUCE)
        return begin_staged(self, out);
    if (team_of(self) != NULL)
        return dispatch(self, out);

    credentials *all = self->state = batch_allocate(self, self->team->size, sizeof *all);
    if (all == NULL)
        return false;
    if (port != NULL)
        all[self->team->index] =
            (credentials){port->card, self->team->rank, true, port->transport->run != NULL};
    self->next = after_credentials;
    return move_gather_evenly(self, out, all, sizeof *all);
}

static bool admit_allocation(request *owner, const void *memory)
{
    berth *berth = &owner->berth;
    const roundel_device *device = port_device(berth->port);
    roundel_fault why;

    if (device->check(berth->port->link, memory, &why) != ROUNDEL_OK)
        fault_set(&why, why.status, "the allocator's memory %s", why.message);
    else if (device->fence(berth->port->link, berth->stream, NULL,
                           &berth->fences[FENCE_OF_ALLOCATION], &why) == ROUNDEL_OK)
        return true;
    request_fail(owner, why.status, why.message);
    return false;
}

bool device_result(batch *self, request *owner, piece place, char **out)
{
    if (place.bytes == 0 ||
        (place.data != NULL && owner->allocate != NULL && !admit_allocation(owner, place.data)))
        place.data = NULL;
    *out = self->backend != NULL ? place.data : stage_result(self, place);
    return self->backend != NULL || *out != NULL;
}
