/* What rank 0 posts in a store, as one line:
 *
 *   roundel 1 HOST PROOF SECRET PORT ADDRESS...
 */
#ifndef STORE_NOTICE_H
#define STORE_NOTICE_H

#include "endpoint.h"
#include "key.h"

typedef struct notice {
    /* Tells whether the reader is on rank 0's host. */
    uint64_t host;
    /* Tells whether the reader has rank 0's secret. */
    uint64_t proof;
    /* Empty, and "-" in the line, unless the store is private. */
    secret_text secret;
    int port;
    /* The likeliest come first. A job on one host needs none. */
    endpoint_list addresses;
} notice;

typedef struct notice_text {
    char string[1024];
} notice_text;

notice_text notice_write(const notice *self);

/* False if it is not a notice of this version. */
bool notice_read(notice *out, notice_text line);

#endif
