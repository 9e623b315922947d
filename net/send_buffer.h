/* The bytes of one direction of a session, from when they are written until the peer has them. A
 * position counts the bytes since the session began.
 *
 * They lie in blocks that hold a record each, or many short ones. The block that was freed last is
 * used next, while it is still in the cache. */
#ifndef NET_SEND_BUFFER_H
#define NET_SEND_BUFFER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* All zeros is empty. */
typedef struct send_buffer {
    struct send_block *oldest;
    /* The block with the byte at `sent`, or the one before it. */
    struct send_block *sending;
    struct send_block *newest;
    struct send_block *spares;
    int spare_count;
    uint64_t sent;
    uint64_t end;
} send_buffer;

/* It can be used again afterwards, but not rewound. */
void send_buffer_free(send_buffer *self);

/* Adds up to RECORD_BYTES, for the caller to fill in. NULL if memory ran out. */
unsigned char *send_buffer_append(send_buffer *self, size_t bytes);

/* Whether so many more would take another block. */
bool send_buffer_would_grow(const send_buffer *self, size_t bytes);

/* Describes the first of the bytes that have yet to be sent, and returns the parts that it took. */
int send_buffer_peek(const send_buffer *self, struct iovec *parts, int most);
void send_buffer_note_sent(send_buffer *self, size_t bytes);

/* The peer has everything before that position. */
void send_buffer_release(send_buffer *self, uint64_t position);

/* Sending goes on from there. False if it has been released, or was never sent. */
bool send_buffer_rewind(send_buffer *self, uint64_t position);

#endif
