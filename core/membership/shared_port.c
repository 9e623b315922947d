#include "shared_port.h"

#include <errno.h>
#include <math.h>

#include "slots.h"

/* Time for a creator's first call to reach a member on its host. */
static const double creator_seconds = 1;
/* Longer than the ranks of an ordinary start wait for rank 0. */
static const double joiner_seconds = 3;

shared_port shared_port_at(const endpoint_list *hosts, int port, double now)
{
    return (shared_port){*hosts, port, now, .listening_since = INFINITY};
}

static bool is_confined(const shared_port *self)
{
    return self->hosts.count == 1 && endpoint_is_loopback(&self->hosts.items[0]);
}

static bool should_listen(const shared_port *self, const consensus *state)
{
    if (state->status.has_been_member)
        return true;
    if (state->is_creator)
        return !node_has_slot(&state->own) || isfinite(state->last_refusal) ||
               state->now - self->made_at >= creator_seconds;
    return node_has_slot(&state->own) && !is_confined(self) &&
           state->now - state->last_answer >= joiner_seconds;
}

static void stop_listening(shared_port *self, messenger *messenger)
{
    for (int i = 0; i < self->listeners.count; i++)
        messenger_stop_listening(messenger, self->listeners.sockets[i]);
    *self = shared_port_at(&self->hosts, self->port, self->made_at);
}

static void start_listening(shared_port *self, const consensus *state, messenger *messenger)
{
    listeners opened;
    bool is_listening = listeners_open_shared(&opened, &self->hosts, self->port);

    while (is_listening && opened.count > 0) {
        int socket = opened.sockets[--opened.count];

        is_listening = messenger_listen(messenger, socket);
        if (is_listening)
            self->listeners.sockets[self->listeners.count++] = socket;
    }
    if (!is_listening) {
        int error = errno;

        listeners_close(&opened);
        stop_listening(self, messenger);
        self->error = error;
        return;
    }
    self->listening_since = state->now;
    self->rules_out_job =
        is_confined(self) && isfinite(state->last_refusal) && !state->has_been_answered;
}

void shared_port_update(shared_port *self, const consensus *state, messenger *messenger)
{
    bool is_wanted = should_listen(self, state);

    if (is_wanted && self->listeners.count == 0 && self->error == 0)
        start_listening(self, state, messenger);
    else if (!is_wanted && self->listeners.count > 0)
        stop_listening(self, messenger);
}
