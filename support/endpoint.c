#include "endpoint.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>

#include "descriptor.h"
#include "text.h"

/* The kernel lowers it to its own limit. */
enum {
    BACKLOG = 65535
};

endpoint endpoint_local(const char *name)
{
    size_t offset = offsetof(struct sockaddr_un, sun_path);
    endpoint self = {.length = (socklen_t)offset};
    size_t length = strnlen(name, sizeof self.address.local - offset - 1);

    memset(&self.address, 0, sizeof self.address);
    self.address.any.sa_family = AF_UNIX;
    memcpy(self.address.local + offset + 1, name, length);
    if (length > 0)
        self.length += (socklen_t)(1 + length);
    return self;
}

bool endpoint_parse(endpoint *out, const char *host, int port)
{
    struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;

    if (getaddrinfo(host, NULL, &wanted, &found) != 0) {
        errno = EINVAL;
        return false;
    }
    memset(out, 0, sizeof *out);
    out->length = found->ai_addrlen;
    memcpy(&out->address, found->ai_addr, found->ai_addrlen);
    /* Both families keep the port in the same place. */
    out->address.v4.sin_port = htons((uint16_t)port);
    freeaddrinfo(found);
    return true;
}

static endpoint *cleared(endpoint *self)
{
    memset(self, 0, sizeof *self);
    self->length = sizeof self->address;
    return self;
}

bool endpoint_of_socket(int socket, endpoint *out)
{
    return getsockname(socket, &cleared(out)->address.any, &out->length) == 0;
}

bool endpoint_of_peer(int socket, endpoint *out)
{
    return getpeername(socket, &cleared(out)->address.any, &out->length) == 0;
}

bool endpoint_is_loopback(const endpoint *self)
{
    if (self->address.any.sa_family == AF_INET)
        return ntohl(self->address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return self->address.any.sa_family == AF_UNIX ||
           IN6_IS_ADDR_LOOPBACK(&self->address.v6.sin6_addr);
}

endpoint_text endpoint_host(const endpoint *self)
{
    endpoint_text host = {"127.0.0.1"};

    if (self->address.any.sa_family != AF_UNIX)
        (void)getnameinfo(&self->address.any, self->length, host.string, sizeof host.string, NULL,
                          0, NI_NUMERICHOST);
    return host;
}

endpoint_text endpoint_describe(const endpoint *self)
{
    endpoint_text whole;
    text out = TEXT_IN(whole.string);

    if (self->address.any.sa_family == AF_UNIX)
        text_add(&out, "a local socket");
    else
        text_add(&out, "%s port %d", endpoint_host(self).string, ntohs(self->address.v4.sin_port));
    return whole;
}

/* Accepted sockets inherit these options from their listener. */
static int open_socket(const endpoint *self)
{
    int family = self->address.any.sa_family;
    int made =
        DESCRIPTOR_FOR_THIS_PROCESS(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    int on = 1;

    if (made >= 0 && family != AF_UNIX &&
        (setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
         setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0))
        descriptor_close(&made);
    return made;
}

int endpoint_listen(const endpoint *self)
{
    int listener = open_socket(self);

    if (listener >= 0 &&
        (bind(listener, &self->address.any, self->length) != 0 || listen(listener, BACKLOG) != 0))
        descriptor_close(&listener);
    return listener;
}

int endpoint_accept(int listener)
{
    int accepted;

    do
        accepted = DESCRIPTOR_FOR_THIS_PROCESS(
            accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    while (accepted < 0 && (errno == EINTR || errno == ECONNABORTED));
    return accepted;
}

int endpoint_dial(const endpoint *self)
{
    int dialled = open_socket(self);

    if (dialled >= 0 && connect(dialled, &self->address.any, self->length) != 0 &&
        errno != EINPROGRESS)
        descriptor_close(&dialled);
    return dialled;
}

bool endpoint_is_connected(int socket)
{
    int code = 0;
    socklen_t length = sizeof code;
    endpoint near;
    endpoint far;

    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &code, &length) != 0)
        return false;
    /* Dialling a local port on which nobody listens can connect a socket to itself. */
    if (code == 0 && endpoint_of_socket(socket, &near) && endpoint_of_peer(socket, &far) &&
        near.length == far.length &&
        memcmp(near.address.local, far.address.local, near.length) == 0)
        code = ECONNREFUSED;
    errno = code;
    return code == 0;
}

uid_t endpoint_user_at(int socket)
{
    struct ucred other;
    socklen_t length = sizeof other;

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &length) == 0 ? other.uid
                                                                             : (uid_t)-1;
}
