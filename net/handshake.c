#include "handshake.h"

#include <string.h>
#include <sys/socket.h>

#include "descriptor.h"

#define MAGIC "roundel"

/* What a proof is the HMAC of. */
typedef struct statement {
    int32_t maker;
    int32_t callee;
    claims claims;
    job_key share;
    challenge of_caller;
    challenge of_callee;
} statement;

credential credential_make(const exchange *exchange, role maker, claims claims,
                           const job_key *share)
{
    credential made = {claims, .share = share != NULL ? *share : (job_key){{0}}};
    statement statement = {(int32_t)maker, exchange->callee,    claims,
                           made.share,     exchange->of_caller, exchange->of_callee};

    made.proof = key_derive(exchange->key, sizeof *exchange->key, &statement, sizeof statement);
    return made;
}

bool credential_is_genuine(const credential *self, const exchange *exchange, role maker)
{
    credential expected = credential_make(exchange, maker, self->claims, &self->share);

    return key_equals(&expected.proof, &self->proof);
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

bool handshake_answer(handshake *self, int socket, claims own)
{
    if (self->lasting_pair != NULL)
        self->pair = *self->lasting_pair;
    else if (!key_pair_make(&self->pair))
        return false;

    credential made = credential_make(&self->exchange, self->role, own, &self->pair.share);
    return send_whole(socket, &made, sizeof made);
}

bool handshake_derive_keys(handshake *self, session_keys *out)
{
    bool is_caller = self->role == CALLER;
    claims caller = is_caller ? self->own : self->heard.claims;
    struct {
        job_key agreed;
        job_key of_caller;
        job_key of_callee;
        int32_t numbers[3];
        int32_t sender;
    } purpose = {.of_caller = is_caller ? self->pair.share : self->heard.share,
                 .of_callee = is_caller ? self->heard.share : self->pair.share,
                 .numbers = {caller.rank, caller.detail, self->exchange.callee}};

    /* So no proof, which travels, is ever a key. */
    _Static_assert(sizeof purpose != sizeof(statement), "a purpose is no statement");
    if (!key_pair_agree(&self->pair, &self->heard.share, &purpose.agreed))
        return false;
    purpose.sender = (int32_t)self->role;
    out->sending = key_derive(self->exchange.key, sizeof(job_key), &purpose, sizeof purpose);
    purpose.sender = (int32_t)other_end(self);
    out->receiving = key_derive(self->exchange.key, sizeof(job_key), &purpose, sizeof purpose);
    return true;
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
