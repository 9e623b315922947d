#include "handshake.h"

#include <sodium.h>
#include <string.h>
#include <sys/socket.h>

#include "descriptor.h"

#define MAGIC "roundel"

_Static_assert(sizeof(((credential *)0)->proof) == crypto_auth_hmacsha256_BYTES,
               "a proof is a digest");

credential credential_make(const exchange *exchange, role maker, claims claims)
{
    const struct {
        int32_t maker;
        int32_t callee;
        struct claims claims;
        challenge of_caller;
        challenge of_callee;
    } statement = {(int32_t)maker, exchange->callee, claims, exchange->of_caller,
                   exchange->of_callee};
    credential made = {.claims = claims};

    crypto_auth_hmacsha256(made.proof, (const void *)&statement, sizeof statement,
                           exchange->key->bytes);
    return made;
}

bool credential_is_genuine(const credential *self, const exchange *exchange, role maker)
{
    credential expected = credential_make(exchange, maker, self->claims);

    return sodium_memcmp(expected.proof, self->proof, sizeof self->proof) == 0;
}

/* A new connection always has room for so little. */
static bool send_whole(int socket, const void *data, size_t bytes)
{
    errno = ENOBUFS;
    return send(socket, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static challenge *challenge_of(exchange *exchange, role role)
{
    return role == CALLER ? &exchange->of_caller : &exchange->of_callee;
}

static role other_end(const handshake *self)
{
    return self->role == CALLER ? CALLEE : CALLER;
}

bool handshake_begin(handshake *self, int socket)
{
    greeting sent = {MAGIC, PROTOCOL_VERSION, {{0}}};

    if (!fill_randomly(&sent.challenge, sizeof sent.challenge))
        return false;
    *challenge_of(&self->exchange, self->role) = sent.challenge;
    return send_whole(socket, &sent, sizeof sent);
}

bool handshake_answer(const handshake *self, int socket, claims own)
{
    credential made = credential_make(&self->exchange, self->role, own);

    return send_whole(socket, &made, sizeof made);
}

static handshake_result on_greeting(handshake *self, int socket)
{
    if (memcmp(self->greeting.magic, MAGIC, sizeof MAGIC) != 0)
        return HANDSHAKE_NOT_ROUNDEL;
    if (self->greeting.version != PROTOCOL_VERSION)
        return HANDSHAKE_OTHER_VERSION;
    *challenge_of(&self->exchange, other_end(self)) = self->greeting.challenge;
    if (self->role == CALLER && !handshake_answer(self, socket, self->own))
        return HANDSHAKE_BROKEN;
    return HANDSHAKE_PENDING;
}

static handshake_result on_credential(const handshake *self, int socket)
{
    if (credential_is_genuine(&self->heard, &self->exchange, other_end(self)))
        return HANDSHAKE_PROVEN;

    /* An empty one tells the caller why it is dropped, and gives it nothing to work on. */
    if (self->role == CALLEE)
        (void)send_whole(socket, &(credential){0}, sizeof(credential));
    return HANDSHAKE_OTHER_KEY;
}

handshake_result handshake_advance(handshake *self, int socket)
{
    handshake_result result = HANDSHAKE_PENDING;

    while (result == HANDSHAKE_PENDING) {
        bool is_greeted = self->heard_bytes >= sizeof(greeting);
        char *part = is_greeted ? (char *)&self->heard : (char *)&self->greeting;
        size_t done = self->heard_bytes - (is_greeted ? sizeof(greeting) : 0);
        size_t left = (is_greeted ? sizeof(credential) : sizeof(greeting)) - done;
        ssize_t got = recv(socket, part + done, left, 0);

        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0)
            return descriptor_would_block() ? HANDSHAKE_PENDING : HANDSHAKE_BROKEN;
        self->heard_bytes += (size_t)got;
        if ((size_t)got == left)
            result = is_greeted ? on_credential(self, socket) : on_greeting(self, socket);
    }
    return result;
}
