#include "shared_port.h"

#include <errno.h>
#include <math.h>

#include "slots.h"

/* Time for a creator's first call to reach a member on its host. */
static const double creator_seconds = 1;
/* Longer than the ranks of an ordinary start wait for rank 0. */
static const double joiner_seconds = 3;

shared_port shared_port_at(const endpoint *address, double now)
{
    return (shared_port){*address, now, .listener = -1, .listening_since = INFINITY};
}

static bool should_listen(const shared_port *self, const consensus *state)
{
    if (state->status.has_been_member)
        return true;
    if (state->is_creator)
        return !node_has_slot(&state->own) || isfinite(state->last_refusal) ||
               state->now - self->made_at >= creator_seconds;
    return node_has_slot(&state->own) && !endpoint_is_loopback(&self->address) &&
           state->now - state->last_answer >= joiner_seconds;
}

static void start_listening(shared_port *self, const consensus *state, messenger *messenger)
{
    int listener = endpoint_listen_shared(&self->address);

    if (!messenger_listen(messenger, listener)) {
        self->error = errno;
        return;
    }
    self->listener = listener;
    self->listening_since = state->now;
    self->rules_out_job = endpoint_is_loopback(&self->address) && isfinite(state->last_refusal) &&
                          !state->has_been_answered;
}

void shared_port_update(shared_port *self, const consensus *state, messenger *messenger)
{
    bool is_wanted = should_listen(self, state);

    if (is_wanted && self->listener < 0 && self->error == 0) {
        start_listening(self, state, messenger);
    } else if (!is_wanted && self->listener >= 0) {
        messenger_stop_listening(messenger, self->listener);
        *self = shared_port_at(&self->address, self->made_at);
    }
}
