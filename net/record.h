/* The unit of encryption: a header, and up to RECORD_PAYLOAD_BYTES under AES-256-GCM. A record's
 * number is its nonce and does not travel, so one that is replayed or out of order does not open.
 */
#ifndef NET_RECORD_H
#define NET_RECORD_H

#include <stdint.h>
#include <sys/uio.h>

#include "key.h"

enum {
    /* It stays in the second-level cache between the cipher and the kernel. */
    RECORD_PAYLOAD_BYTES = 64 << 10
};

/* It fills a cache line, so that a payload is as well aligned as the stream would be without it. */
typedef struct record_header {
    uint32_t length;
    /* The tag covers the length too, but a reader would first wait for bytes that never come. */
    uint32_t inverted_length;
    unsigned char tag[16];
    unsigned char zeros[40];
} record_header;

enum {
    RECORD_BYTES = sizeof(record_header) + RECORD_PAYLOAD_BYTES
};

/* The length of the payload that follows, or 0 if no record begins with these bytes. */
size_t record_read_length(const unsigned char *header);

/* Sealing or opening one record. Tasks can run in any order, on any threads. */
typedef struct record_task {
    job_key key;
    uint64_t number;
    unsigned char *record;
    size_t length;
    /* What to seal, from `offset` bytes into these parts on. With NULL it is opened, in place. */
    const struct iovec *parts;
    size_t offset;
    /* The result. A record that has not opened holds nothing that may be used. */
    bool has_succeeded;
} record_task;

/* For one thread at a time. It serves any key, and is fastest if that stays the same. */
typedef struct cipher cipher;

/* NULL if memory ran out. */
cipher *cipher_new(void);
/* NULL is ignored. */
void cipher_free(cipher *self);

/* Does the part of that record's task that needs none of its bytes. It may be left out. */
void cipher_prepare(cipher *self, const job_key *key, uint64_t number, bool seals);
void cipher_run(cipher *self, record_task *task);

/* The library and its release. */
const char *cipher_describe(void);

#endif
