#include "sealed_channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"
#include "handshake.h"
#include "macros.h"
#include "stream.h"
#include "text.h"

/* It keeps a channel's key apart from a job's, should the two have the same secret. */
#define KEY_PURPOSE "channel"

/* A message travels as its length and then its bytes. Progress counts both. */
typedef uint64_t message_length;

struct roundel_channel {
    net_stream stream;
    size_t sent;
    size_t received;
    message_length incoming_length;
    /* NULL until the length is there. */
    char *incoming;
    char peer[];
};

static roundel_status fail_lost(const roundel_channel *self, roundel_fault *fault)
{
    int code = errno;
    text out = TEXT_IN(fault->message);

    if (code == ENOMEM)
        return fail_no_memory(fault);
    text_add(&out, "lost %s", self->peer);
    if (self->stream.has_ended)
        text_add(&out, ": it has closed the connection");
    else
        text_add_errno(&out, code);
    return fault->status = ROUNDEL_ERROR_PEER_LOST;
}

/* Opening and closing */

static handshake_result await_proof(handshake *shake, int socket, double deadline)
{
    handshake_result result = handshake_begin(shake, socket) ? HANDSHAKE_PENDING : HANDSHAKE_BROKEN;

    while (result == HANDSHAKE_PENDING)
        result = wait_for_socket(socket, POLLIN, deadline) ? handshake_advance(shake, socket)
                                                           : HANDSHAKE_BROKEN;
    return result;
}

static handshake_result shake_hands(net_stream *stream, role own, const char *secret,
                                    double deadline)
{
    job_key key = key_derive(secret, strlen(secret), KEY_PURPOSE, strlen(KEY_PURPOSE));
    handshake shake = handshake_make(own, &key, 0, (claims){0});
    handshake_result result = await_proof(&shake, stream->socket, deadline);
    session_keys keys;

    if (result != HANDSHAKE_PROVEN)
        return result;
    if (own == CALLEE && !handshake_answer(&shake, stream->socket, (claims){0}))
        return HANDSHAKE_BROKEN;
    return handshake_derive_keys(&shake, &keys) && net_stream_seal(stream, &keys)
               ? HANDSHAKE_PROVEN
               : HANDSHAKE_BROKEN;
}

static roundel_status fail_handshake(const roundel_channel *self, handshake_result result,
                                     roundel_fault *fault)
{
    if (result == HANDSHAKE_BROKEN)
        return fail_lost(self, fault);
    return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s %s", self->peer,
                result == HANDSHAKE_OTHER_KEY ? "has another secret, or the network alters bytes"
                : result == HANDSHAKE_OTHER_VERSION ? "runs another release of Roundel"
                                                    : "does not answer as Roundel does");
}

roundel_status sealed_channel_open(int socket, bool is_caller, const char *secret, const char *peer,
                                   double seconds, roundel_channel **out, roundel_fault *fault)
{
    roundel_channel *self = calloc(1, sizeof *self + strlen(peer) + 1);

    if (self == NULL)
        return fail_no_memory(fault);
    self->stream.socket = socket;
    memcpy(self->peer, peer, strlen(peer) + 1);

    handshake_result result =
        shake_hands(&self->stream, is_caller ? CALLER : CALLEE, secret, clock_now() + seconds);
    if (result == HANDSHAKE_PROVEN) {
        *out = self;
        return ROUNDEL_OK;
    }

    roundel_status status = fail_handshake(self, result, fault);
    sealed_channel_close(self);
    return status;
}

void sealed_channel_close(roundel_channel *self)
{
    if (self == NULL)
        return;
    session_free(self->stream.session);
    free(self->incoming);
    free(self);
}

/* Messages */

/* What is left of a message after `done` bytes, as two parts that may be empty. */
static void find_rest(message_length *length, char *message, size_t done, struct iovec *parts)
{
    size_t of_length = MIN(done, sizeof *length);
    size_t of_message = done - of_length;

    parts[0] = (struct iovec){(char *)length + of_length, sizeof *length - of_length};
    parts[1] = message != NULL ? (struct iovec){message + of_message, *length - of_message}
                               : (struct iovec){0};
}

roundel_status sealed_channel_send(roundel_channel *self, const void *message, size_t bytes,
                                   int *is_sent, roundel_fault *fault)
{
    message_length length = bytes;
    size_t total = sizeof length + bytes;
    ssize_t taken = 1;

    while (self->sent < total && taken > 0) {
        struct iovec parts[2];

        find_rest(&length, (char *)message, self->sent, parts);
        taken = net_stream_write(&self->stream, parts, 2);
        self->sent += (size_t)MAX(taken, 0);
    }
    if (taken < 0 || !net_stream_flush(&self->stream))
        return fail_lost(self, fault);
    *is_sent = self->sent == total && net_stream_unsent(&self->stream) == 0;
    if (*is_sent)
        self->sent = 0;
    return ROUNDEL_OK;
}

static roundel_status fail_to_receive(const roundel_channel *self, roundel_fault *fault)
{
    if (errno == EBADMSG)
        return fail(fault, ROUNDEL_ERROR_PROTOCOL, "lost %s: " NET_STREAM_ALTERED, self->peer);
    if (errno != ENOMEM && (self->received > 0 || session_has_unread(self->stream.session)))
        return fail(fault, ROUNDEL_ERROR_PROTOCOL,
                    "lost %s: the connection has ended in the middle of a message", self->peer);
    return fail_lost(self, fault);
}

roundel_status sealed_channel_receive(roundel_channel *self, void **message, size_t *bytes,
                                      roundel_fault *fault)
{
    size_t length_bytes = sizeof self->incoming_length;

    *message = NULL;
    for (;;) {
        if (self->received == length_bytes && self->incoming == NULL) {
            self->incoming = malloc(MAX(self->incoming_length, 1));
            if (self->incoming == NULL)
                return fail_no_memory(fault);
        }
        if (self->incoming != NULL && self->received - length_bytes == self->incoming_length)
            break;

        struct iovec parts[2];
        find_rest(&self->incoming_length, self->incoming, self->received, parts);
        ssize_t got = net_stream_read(&self->stream, &parts[self->incoming != NULL], 1);
        if (got <= 0)
            return got == 0 ? ROUNDEL_OK : fail_to_receive(self, fault);
        self->received += (size_t)got;
    }
    *message = self->incoming;
    *bytes = self->incoming_length;
    self->incoming = NULL;
    self->received = 0;
    return ROUNDEL_OK;
}
