/* Socket addresses, and the sockets that listen on them or dial them. Sockets are non-blocking and
 * closed on fork and exec. A call that gives -1 or false has set errno. */
#ifndef SUPPORT_ENDPOINT_H
#define SUPPORT_ENDPOINT_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

/* Small enough for a transport's card, so a local name has to be short. */
typedef struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        char local[40];
    } address;
    socklen_t length;
} endpoint;

/* A name in the abstract namespace, which leaves nothing behind in the file system. With "", a
 * listener gets a name from the kernel. */
endpoint endpoint_local(const char *name);

/* `host` is numeric. */
bool endpoint_parse(endpoint *out, const char *host, int port);

bool endpoint_of_socket(int socket, endpoint *out);
bool endpoint_of_peer(int socket, endpoint *out);

bool endpoint_is_loopback(const endpoint *self);

typedef struct endpoint_text {
    char string[80];
} endpoint_text;

/* "10.0.0.7", and "10.0.0.7 port 29500". A local endpoint's host is the loopback address. */
endpoint_text endpoint_host(const endpoint *self);
endpoint_text endpoint_describe(const endpoint *self);

int endpoint_listen(const endpoint *self);
int endpoint_accept(int listener);

/* Starts to connect. Once the socket is writable, endpoint_is_connected() tells how it went. */
int endpoint_dial(const endpoint *self);
bool endpoint_is_connected(int socket);

/* Whose process has the other end of a local socket, or -1. */
uid_t endpoint_user_at(int socket);

#endif
