/* Keys, and the randomness that they are made from. A call that gives false has set errno. */
#ifndef NET_KEY_H
#define NET_KEY_H

#include <roundel/transport.h>

#include <stdbool.h>

typedef struct job_key {
    unsigned char bytes[ROUNDEL_KEY_BYTES];
} job_key;

/* A key for one purpose, from which neither `secret` nor any other purpose's key can be found. It
 * is their HMAC-SHA-256. If memory runs out it is random, so that no peer accepts it. */
job_key key_derive(const void *secret, size_t secret_bytes, const void *purpose,
                   size_t purpose_bytes);

/* It takes the same time wherever they differ. */
bool key_equals(const job_key *self, const job_key *other);

/* One end of an X25519 exchange, which keeps recorded traffic safe if the secret leaks later. */
typedef struct key_pair {
    job_key secret;
    job_key share;
} key_pair;

bool key_pair_make(key_pair *out);
/* Gives what only the two ends know, and erases the pair's secret. */
bool key_pair_agree(key_pair *self, const job_key *other_share, job_key *out);

/* The file whose functions have taken the place of OpenSSL's in this process, or NULL. */
const char *find_openssl_interposer(void);

bool fill_randomly(void *bytes, size_t count);

/* 256 random bits in hexadecimal. */
typedef struct secret_text {
    char string[65];
} secret_text;

bool secret_invent(secret_text *out);

#endif
