/* How the two ends of a connection prove to each other that they know a key, without sending it.
 *
 *   both     greeting     a version, and a fresh challenge
 *   caller   credential   who it is, its share of a key exchange, and an HMAC of those and of both
 *                         challenges
 *   callee   credential   likewise, once it has checked the caller's
 *
 * Each has a fixed size, and nothing else is read from an unproven peer. A credential also covers
 * its direction and the callee's number, so it is good for one connection only. The keys of the
 * connection's records come from the exchange and the key together. */
#ifndef NET_HANDSHAKE_H
#define NET_HANDSHAKE_H

#include "fault.h"
#include "session.h"

enum {
    /* It covers everything that ranks send each other. */
    PROTOCOL_VERSION = 2,
    /* A caller that has not proved itself after this long is dropped. A rank then calls again. */
    HANDSHAKE_SECONDS = 10
};

typedef struct challenge {
    unsigned char bytes[20];
} challenge;

/* No version may change this layout, so that any two can refuse each other in words. */
typedef struct greeting {
    char magic[8];
    int32_t version;
    challenge challenge;
} greeting;

/* What one end says of itself. Whoever runs the handshake gives the numbers their meaning. */
typedef struct claims {
    int32_t rank;
    int32_t detail;
    int64_t extra[2];
} claims;

typedef struct credential {
    claims claims;
    job_key share;
    job_key proof;
} credential;

/* What both credentials of a connection are made from. */
typedef struct exchange {
    const job_key *key;
    challenge of_caller;
    challenge of_callee;
    int32_t callee;
} exchange;

typedef enum role {
    CALLER,
    CALLEE
} role;

/* `share` is NULL for a connection that needs no keys. */
credential credential_make(const exchange *exchange, role maker, claims claims,
                           const job_key *share);
bool credential_is_genuine(const credential *self, const exchange *exchange, role maker);

typedef enum handshake_result {
    HANDSHAKE_PENDING,
    /* `heard.claims` can be trusted. A callee goes on with handshake_answer(). */
    HANDSHAKE_PROVEN,
    /* errno says why. */
    HANDSHAKE_BROKEN,
    HANDSHAKE_NOT_ROUNDEL,
    HANDSHAKE_OTHER_VERSION,
    HANDSHAKE_OTHER_KEY
} handshake_result;

typedef struct handshake {
    exchange exchange;
    role role;
    claims own;
    greeting greeting;
    credential heard;
    /* Of the greeting and the credential together. */
    size_t heard_bytes;
    /* The owner may set this before its end's credential is sent. If both ends keep theirs, any
     * handshake with the same caller's rank and detail gives the same keys. They must then serve
     * one session, which is resumed and never begun again. */
    const key_pair *lasting_pair;
    key_pair pair;
} handshake;

/* `key` outlives the handshake. A callee's `own` is not used, since it claims in its answer. */
static inline handshake handshake_make(role role, const job_key *key, int callee, claims own)
{
    return (handshake){.exchange = {.key = key, .callee = callee}, .role = role, .own = own};
}

/* Sends the greeting. The socket is connected, and does not block. False means that errno says
 * why. */
bool handshake_begin(handshake *self, int socket);

/* Call it when the socket is readable. It reads nothing that follows the handshake. */
handshake_result handshake_advance(handshake *self, int socket);

bool handshake_answer(handshake *self, int socket, claims own);

/* Once both credentials have passed. False means that errno says why. */
bool handshake_derive_keys(handshake *self, session_keys *out);

#endif
