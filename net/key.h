/* Keys, and the randomness that they are made from. A call that gives false has set errno. */
#ifndef NET_KEY_H
#define NET_KEY_H

#include <roundel/transport.h>

#include <stdbool.h>

typedef struct job_key {
    unsigned char bytes[ROUNDEL_KEY_BYTES];
} job_key;

/* A key for one purpose, from which neither `secret` nor any other purpose's key can be found. */
job_key key_derive(const void *secret, size_t secret_bytes, const void *purpose,
                   size_t purpose_bytes);

bool fill_randomly(void *bytes, size_t count);

/* 256 random bits in hexadecimal. */
typedef struct secret_text {
    char string[65];
} secret_text;

bool secret_invent(secret_text *out);

#endif
