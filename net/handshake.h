/* How the two ends of a connection prove to each other that they know a key, without sending it.
 *
 *   both     greeting     a version, and a fresh challenge
 *   caller   credential   who it is, and an HMAC of that and of both challenges
 *   callee   credential   likewise, once it has checked the caller's
 *
 * Each has a fixed size, and nothing else is read from an unproven peer. A credential also covers
 * its direction and the callee's number, so it is good for one connection only. */
#ifndef NET_HANDSHAKE_H
#define NET_HANDSHAKE_H

#include "fault.h"
#include "key.h"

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
    int64_t extra;
} claims;

typedef struct credential {
    claims claims;
    unsigned char proof[32];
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

credential credential_make(const exchange *exchange, role maker, claims claims);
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

bool handshake_answer(const handshake *self, int socket, claims own);

#endif
