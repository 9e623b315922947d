/* An open connection, which remembers whether its socket is ready. A call that the kernel would
 * refuse is not made at all, so polling an idle peer costs no system call. What a write has left
 * unsent goes out as the poller runs. */
#ifndef TCP_CONNECTION_H
#define TCP_CONNECTION_H

#include "poller.h"
#include "stream.h"

typedef struct connection connection;

typedef struct connection_config {
    poller *poller;
    /* In a rapid exchange of short messages, asking libuv first adds a system call to every hop.
     * With this, a short message is therefore followed by a few reads on the off chance. */
    bool may_speculate;
    /* It counts itself there while it has bytes that the kernel has yet to be given. */
    int *unflushed;
    /* For a resumable one. The poller calls it when the socket has been reset. */
    void (*on_reset)(void *user);
    void *user;
} connection_config;

/* Takes over the stream, also if it fails. NULL means that errno says why. */
connection *connection_new(const connection_config *config, net_stream stream);
/* It keeps errno, and ignores NULL. */
void connection_close(connection *self);

/* As their namesakes in stream.h. While it is suspended, they give 0 in place of an error. */
ssize_t connection_write(connection *self, const struct iovec *parts, int count);
ssize_t connection_read(connection *self, const struct iovec *parts, int count);
bool connection_suspend(connection *self);
/* If it is EPROTO, the peer lacks bytes that are no longer here. */
bool connection_resume(connection *self, net_stream *fresh, uint64_t peer_has_received);

bool connection_is_suspended(const connection *self);
/* Whether it has failed in a way that a new connection can mend. */
bool connection_was_reset(const connection *self);
/* Whether the peer has closed its end. */
bool connection_has_ended(const connection *self);
uint64_t connection_received(const connection *self);

/* What has yet to be sent never will be. */
void connection_stop_flushing(connection *self);

/* Whether the peer's kernel has yet to get some of what was written, and still may. */
bool connection_is_delivering(connection *self);

/* For how long the peer's kernel has left packets unanswered, which it does not for a slow rank. */
double connection_silence(const connection *self);

#endif
