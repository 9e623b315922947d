/* How the two ends of a connection prove to each other that they know a key, without sending it.
 *
 *   both     greeting     a version, and a fresh challenge
 *   caller   credential   who it is, and an HMAC of that and of both challenges
 *   callee   credential   likewise, once it has checked the caller's
 *
 * Each has a fixed size, and nothing else is read from a stranger. A credential also covers its
 * direction and the callee's number, so it is good for one connection only. */
#ifndef NET_HANDSHAKE_H
#define NET_HANDSHAKE_H

#include <stdbool.h>

#include "fault.h"

enum {
    /* It covers everything that ranks send each other. */
    PROTOCOL_VERSION = 1,
    /* A caller that has not proved itself after this long is dropped. A rank then calls again. */
    HANDSHAKE_SECONDS = 10
};

typedef struct job_key {
    unsigned char bytes[ROUNDEL_KEY_BYTES];
} job_key;

/* A key for one purpose, from which neither `secret` nor any other purpose's key can be found. */
job_key key_derive(const void *secret, size_t secret_bytes, const void *purpose,
                   size_t purpose_bytes);

typedef struct challenge {
    unsigned char bytes[20];
} challenge;

/* False means that errno says why. */
bool fill_randomly(void *bytes, size_t count);

/* 256 random bits in hexadecimal. False likewise. */
typedef struct secret_text {
    char string[65];
} secret_text;

bool secret_invent(secret_text *out);

/* No version may change this layout, so that any two can refuse each other in words. */
typedef struct greeting {
    char magic[8];
    int32_t version;
    challenge challenge;
} greeting;

/* Their meaning is the user's. */
typedef struct claims {
    int32_t rank;
    int32_t detail;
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

/* The socket is connected, and does not block. `key` outlives the handshake, and a callee's `own`
 * is not used. False means that errno says why. */
bool handshake_begin(handshake *self, int socket, role role, const job_key *key, int callee,
                     claims own);

/* Call it when the socket is readable. It reads nothing that follows the handshake. */
handshake_result handshake_advance(handshake *self, int socket);

bool handshake_answer(const handshake *self, int socket, claims own);

#endif
