/* Socket addresses, and the sockets that listen on them or dial them. Sockets are non-blocking and
 * closed on fork and exec. A call that gives -1 or false has set errno. */
#ifndef NET_ENDPOINT_H
#define NET_ENDPOINT_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "parse.h"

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

/* Every address of this host, in both families if it has both. */
endpoint endpoint_anywhere(void);

/* 127.0.0.1, without a port. */
endpoint endpoint_loopback(void);

enum {
    MAX_ENDPOINTS = 12
};

typedef struct endpoint_list {
    endpoint items[MAX_ENDPOINTS];
    int count;
} endpoint_list;

/* Does nothing if the list is full, or has that host already. */
void endpoint_list_add(endpoint_list *list, const endpoint *added);

/* Looks a name up. Returns NULL, or why it found nothing. */
const char *endpoint_resolve(endpoint_list *out, const char *host, int port);

/* An IPv4 address comes back as one, also from a socket for both families. */
bool endpoint_of_socket(int socket, endpoint *out);
bool endpoint_of_peer(int socket, endpoint *out);

static inline int endpoint_family(const endpoint *self)
{
    return self->address.any.sa_family;
}

/* Both families keep the port in the same place. */
static inline int endpoint_port(const endpoint *self)
{
    return ntohs(self->address.v4.sin_port);
}

static inline endpoint endpoint_at_port(endpoint host, int port)
{
    host.address.v4.sin_port = htons((uint16_t)port);
    return host;
}

bool endpoint_is_anywhere(const endpoint *self);
bool endpoint_is_loopback(const endpoint *self);
bool endpoint_is_link_local(const endpoint *self);
bool endpoint_same_host(const endpoint *self, const endpoint *other);

/* The address from which this host would call `far`. Nothing is sent. */
bool endpoint_facing(const endpoint *far, endpoint *out);

typedef struct endpoint_text {
    char string[80];
} endpoint_text;

/* "10.0.0.7", and "10.0.0.7 port 29500". A local endpoint's host is the loopback address. */
endpoint_text endpoint_host(const endpoint *self);
endpoint_text endpoint_describe(const endpoint *self);

int endpoint_listen(const endpoint *self);
/* This user's other processes may do the same, and then share the callers. */
int endpoint_listen_shared(const endpoint *self);
int endpoint_accept(int listener);

/* These take a free port of the range, or any if it is all zeros, and write it into `at`. A port
 * that is only reserved is given to nobody else, but endpoint_listen() can have it. */
int endpoint_listen_within(endpoint *at, port_range ports);
int endpoint_reserve_within(endpoint *at, port_range ports);

/* Starts to connect. Once the socket is writable, endpoint_is_connected() tells how it went. */
int endpoint_dial(const endpoint *self);
bool endpoint_is_connected(int socket);

/* The peer's kernel is then probed whenever the connection has been idle for that long, or for a
 * second. After sixteen probes without an answer, the connection fails. */
void endpoint_keep_alive(int socket, double seconds);

/* Whose process has the other end of a local socket, or -1. */
uid_t endpoint_user_at(int socket);

/* True for a local socket with another user's process at its other end, and in case of doubt. */
bool endpoint_has_foreign_user(int socket);

#endif
