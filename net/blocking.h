/* Blocking I/O with a deadline, on non-blocking sockets. False means that errno says why: ETIMEDOUT
 * at the deadline, and ECONNRESET if the peer has gone. */
#ifndef NET_BLOCKING_H
#define NET_BLOCKING_H

#include <stdbool.h>
#include <stddef.h>

bool wait_for_socket(int socket, short events, double deadline);
bool send_all(int socket, const void *data, size_t bytes, double deadline);
bool receive_all(int socket, void *data, size_t bytes, double deadline);

#endif
