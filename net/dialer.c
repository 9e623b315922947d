#include "dialer.h"

#include <poll.h>

#include "blocking.h"
#include "clock.h"

bool dialer_start(dialer *self, const endpoint *peer, const job_key *key, int callee, claims own)
{
    *self = (dialer){.handshake = handshake_make(CALLER, key, callee, own)};
    self->stream.socket = endpoint_dial(peer);
    return net_stream_is_open(&self->stream);
}

static handshake_result on_connected(dialer *self)
{
    int socket = self->stream.socket;

    if (!endpoint_is_connected(socket))
        return HANDSHAKE_BROKEN;
    self->is_connected = true;
    if (endpoint_has_foreign_user(socket))
        return HANDSHAKE_NOT_ROUNDEL;
    return handshake_begin(&self->handshake, socket) ? HANDSHAKE_PENDING : HANDSHAKE_BROKEN;
}

static handshake_result continue_handshake(dialer *self)
{
    handshake_result result = handshake_advance(&self->handshake, self->stream.socket);
    session_keys keys;

    if (result != HANDSHAKE_PROVEN)
        return result;
    return handshake_derive_keys(&self->handshake, &keys) && net_stream_seal(&self->stream, &keys)
               ? HANDSHAKE_PROVEN
               : HANDSHAKE_BROKEN;
}

handshake_result dialer_advance(dialer *self)
{
    if (self->is_connected)
        return continue_handshake(self);
    return wait_for_socket(self->stream.socket, POLLOUT, 0) ? on_connected(self)
                                                            : HANDSHAKE_PENDING;
}

handshake_result dialer_finish(dialer *self, double connect_seconds, double handshake_seconds)
{
    int socket = self->stream.socket;

    if (!wait_for_socket(socket, POLLOUT, clock_now() + connect_seconds))
        return HANDSHAKE_BROKEN;

    handshake_result result = on_connected(self);
    double deadline = clock_now() + handshake_seconds;
    while (result == HANDSHAKE_PENDING)
        result =
            wait_for_socket(socket, POLLIN, deadline) ? dialer_advance(self) : HANDSHAKE_BROKEN;
    return result;
}
