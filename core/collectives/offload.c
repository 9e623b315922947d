#include "offload.h"

#include <stdlib.h>

#include "collectives.h"

void offload_free(offload *self)
{
    free(self->teams.items);
    free(self->on_device.items);
    free(self->on_host.items);
}

/* A set's removal comes down the lane after the set's last batch, and so at one point for all. */

static scope_id removed_set(const batch *self)
{
    return (scope_id)self->requests.head->count;
}

static int forget_on_backend(batch *self, roundel_fault *fault)
{
    return self->backend->transport->forget(self->backend->link, removed_set(self), fault);
}

static bool forget_on_device(batch *self, pass *out)
{
    offload *offload = self->offload;
    device_team *team = device_team_find(offload, removed_set(self));

    (void)out;
    if (team == NULL)
        return true;
    if (team->obstacle.status == ROUNDEL_OK) {
        self->backend = &offload->routes->by[ROUTE_DEVICE];
        self->errand = forget_on_backend;
    }
    *team = offload->teams.items[--offload->teams.count];
    return true;
}

/* A transport's own collectives can neither narrow what travels nor leave out all but two ranks. */
static bool suits_host_backend(const op_params *params)
{
    return params->wire_dtype == 0 && !collective_traits_of(params->collective)->has_peer;
}

bool begin_with_offload(batch *self, pass *out)
{
    const op_params *params = batch_params(self);
    phase *first = first_phase_of(params);

    if (params->memory != ROUNDEL_MEMORY_HOST)
        return begin_on_device(self, out);
    if (self->offload->is_native && suits_host_backend(params))
        self->backend = &self->offload->routes->by[ROUTE_REMOTE];
    if (params->collective == COLLECTIVE_REMOVE_SET) {
        self->errand = self->backend != NULL ? forget_on_backend : NULL;
        self->next = forget_on_device;
    }
    return first == NULL || first(self, out);
}
