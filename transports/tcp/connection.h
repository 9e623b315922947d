/* An open connection, which remembers whether its socket is ready. A call that the kernel would
 * refuse is not made at all, so polling an idle peer costs no system call. */
#ifndef TCP_CONNECTION_H
#define TCP_CONNECTION_H

#include "poller.h"
#include "stream.h"

typedef struct connection connection;

/* Takes over the stream, also if it fails. NULL means that errno says why.
 *
 * In a rapid exchange of short messages, asking libuv first adds a system call to every hop. With
 * `may_speculate`, a short message is therefore followed by a few reads on the off chance. */
connection *connection_new(poller *poller, net_stream stream, bool may_speculate);
/* It keeps errno, and ignores NULL. */
void connection_close(connection *self);

/* As their namesakes in stream.h. */
ssize_t connection_write(connection *self, const struct iovec *parts, int count);
ssize_t connection_read(connection *self, const struct iovec *parts, int count);

/* Blocks until the peer's kernel has all that was written, or cannot get it, or time is up. */
void connection_linger(const connection *self, double deadline);

#endif
