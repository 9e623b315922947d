/* The record layer: what lies between two programs' bytes and the wire. It seals and opens records,
 * and keeps what it has sent, so that it can go on over a new connection where the last one broke.
 * It is pure, and knows no socket.
 *
 * Nothing is read from a record before all of it has proved genuine. A call that gives -1, NULL or
 * false has set errno. EBADMSG means that bytes were altered, replayed, reordered or left out, and
 * every later read gives it too. */
#ifndef NET_SESSION_H
#define NET_SESSION_H

#include <sys/types.h>

#include "cipher_pool.h"
#include "send_buffer.h"

enum {
    /* The most that is sealed or opened at once. */
    SESSION_BATCH_RECORDS = 8
};

typedef struct session_keys {
    job_key sending;
    job_key receiving;
} session_keys;

typedef struct session session;

/* Without keys, bytes travel as they are. */
session *session_new(const session_keys *keys);
/* NULL is ignored. */
void session_free(session *self);

/* The pool outlives it. */
void session_use_pool(session *self, cipher_pool *pool);

bool session_is_sealed(const session *self);
/* For a sealed one, in time that would be spent waiting. The next record each way is then quicker.
 */
void session_prepare(session *self);

/* Takes up to `most` bytes, or fewer if that is over a batch, and returns how many. */
ssize_t session_write(session *self, const struct iovec *parts, int count, size_t most);
/* What that has made for the wire. */
send_buffer *session_outgoing(session *self);

/* Room for bytes from the wire, for a reader that wants so many. Its base is NULL on failure. */
struct iovec session_make_room(session *self, size_t wanted);
void session_note_received(session *self, size_t bytes);
/* For bytes that the caller has read straight into their place, which only a clear session that
 * holds none allows. */
void session_note_bypassed(session *self, size_t bytes);
/* The position from which the peer has to go on. */
uint64_t session_received(const session *self);

/* Returns 0 if it needs more from the wire. */
ssize_t session_read(session *self, const struct iovec *parts, int count);
/* Whether that would give bytes or an error. */
bool session_is_readable(const session *self);
/* Whether it holds any bytes from the wire, be it only part of a record. */
bool session_has_unread(const session *self);

#endif
