#include "endpoint.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>

#include "descriptor.h"
#include "macros.h"
#include "text.h"

enum {
    /* The kernel lowers it to its own limit. */
    BACKLOG = 65535,
    KEEPALIVE_PROBES = 16,
    LONGEST_KEEPALIVE_SECONDS = 32767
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
    *out = endpoint_at_port(*out, port);
    freeaddrinfo(found);
    return true;
}

endpoint endpoint_anywhere(void)
{
    int trial = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    endpoint self;

    memset(&self, 0, sizeof self);
    self.address.any.sa_family = trial >= 0 ? AF_INET6 : AF_INET;
    self.length = trial >= 0 ? sizeof self.address.v6 : sizeof self.address.v4;
    descriptor_close(&trial);
    return self;
}

endpoint endpoint_loopback(void)
{
    endpoint self;

    memset(&self, 0, sizeof self);
    self.address.v4.sin_family = AF_INET;
    self.address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    self.length = sizeof self.address.v4;
    return self;
}

void endpoint_list_add(endpoint_list *list, const endpoint *added)
{
    for (int i = 0; i < list->count; i++) {
        if (endpoint_same_host(&list->items[i], added))
            return;
    }
    if (list->count < MAX_ENDPOINTS)
        list->items[list->count++] = *added;
}

const char *endpoint_resolve(endpoint_list *out, const char *host, int port)
{
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int code = getaddrinfo(host, NULL, &wanted, &found);

    out->count = 0;
    if (code != 0)
        return gai_strerror(code);
    for (const struct addrinfo *each = found; each != NULL; each = each->ai_next) {
        endpoint point = {.length = each->ai_addrlen};

        memcpy(&point.address, each->ai_addr, each->ai_addrlen);
        point = endpoint_at_port(point, port);
        endpoint_list_add(out, &point);
    }
    freeaddrinfo(found);
    return NULL;
}

static endpoint *cleared(endpoint *self)
{
    memset(self, 0, sizeof *self);
    self->length = sizeof self->address;
    return self;
}

static bool unmapped(endpoint *self)
{
    struct sockaddr_in6 v6 = self->address.v6;
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = v6.sin6_port};

    if (v6.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
        v4.sin_addr.s_addr = v6.sin6_addr.s6_addr32[3];
        cleared(self)->address.v4 = v4;
        self->length = sizeof v4;
    }
    return true;
}

bool endpoint_of_socket(int socket, endpoint *out)
{
    return getsockname(socket, &cleared(out)->address.any, &out->length) == 0 && unmapped(out);
}

bool endpoint_of_peer(int socket, endpoint *out)
{
    return getpeername(socket, &cleared(out)->address.any, &out->length) == 0 && unmapped(out);
}

bool endpoint_is_anywhere(const endpoint *self)
{
    if (endpoint_family(self) == AF_INET)
        return self->address.v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return endpoint_family(self) == AF_INET6 &&
           IN6_IS_ADDR_UNSPECIFIED(&self->address.v6.sin6_addr);
}

bool endpoint_is_loopback(const endpoint *self)
{
    if (self->address.any.sa_family == AF_INET)
        return ntohl(self->address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return self->address.any.sa_family == AF_UNIX ||
           IN6_IS_ADDR_LOOPBACK(&self->address.v6.sin6_addr);
}

bool endpoint_is_link_local(const endpoint *self)
{
    return endpoint_family(self) == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&self->address.v6.sin6_addr);
}

bool endpoint_same_host(const endpoint *self, const endpoint *other)
{
    if (endpoint_family(self) != endpoint_family(other))
        return false;
    if (endpoint_family(self) == AF_INET)
        return self->address.v4.sin_addr.s_addr == other->address.v4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&self->address.v6.sin6_addr, &other->address.v6.sin6_addr);
}

bool endpoint_facing(const endpoint *far, endpoint *out)
{
    endpoint any_port = endpoint_at_port(*far, 1);
    int probe = socket(endpoint_family(far), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool has_route = probe >= 0 && connect(probe, &any_port.address.any, any_port.length) == 0 &&
                     endpoint_of_socket(probe, out);

    descriptor_close(&probe);
    return has_route;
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
        text_add(&out, "%s port %d", endpoint_host(self).string, endpoint_port(self));
    return whole;
}

static bool set_option(int socket, int level, int option, int value)
{
    return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

/* Accepted sockets inherit these options from their listener. */
static int open_socket(const endpoint *self)
{
    int family = endpoint_family(self);
    int made =
        DESCRIPTOR_FOR_THIS_PROCESS(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (made >= 0 && family != AF_UNIX &&
        (!set_option(made, SOL_SOCKET, SO_REUSEADDR, true) ||
         !set_option(made, IPPROTO_TCP, TCP_NODELAY, true) ||
         (family == AF_INET6 && !set_option(made, IPPROTO_IPV6, IPV6_V6ONLY, false))))
        descriptor_close(&made);
    /* A new address cannot otherwise be bound while the kernel checks that no other host has it. */
    if (made >= 0 && family == AF_INET6)
        (void)set_option(made, IPPROTO_IP, IP_FREEBIND, true);
    return made;
}

/* With `alone`, it refuses a port that any socket has, even a reservation or one that is closing.
 */
static int take_port(const endpoint *at, bool alone, bool listens)
{
    int taken = open_socket(at);

    if (taken >= 0 && ((alone && !set_option(taken, SOL_SOCKET, SO_REUSEADDR, false)) ||
                       bind(taken, &at->address.any, at->length) != 0 ||
                       (alone && !set_option(taken, SOL_SOCKET, SO_REUSEADDR, true)) ||
                       (listens && listen(taken, BACKLOG) != 0)))
        descriptor_close(&taken);
    return taken;
}

int endpoint_listen(const endpoint *self)
{
    return take_port(self, false, true);
}

int endpoint_listen_shared(const endpoint *self)
{
    int taken = open_socket(self);

    if (taken >= 0 &&
        (!set_option(taken, SOL_SOCKET, SO_REUSEPORT, true) ||
         bind(taken, &self->address.any, self->length) != 0 || listen(taken, BACKLOG) != 0))
        descriptor_close(&taken);
    return taken;
}

static int take_first_port(const endpoint *host, port_range ports, bool alone, bool listens)
{
    int taken = -1;

    errno = EADDRINUSE;
    for (int port = ports.first; port <= ports.last && taken < 0 && errno == EADDRINUSE; port++) {
        endpoint at = endpoint_at_port(*host, port);

        taken = take_port(&at, alone, listens);
    }
    return taken;
}

/* A job leaves its ports closing for a minute, and the next one may need them. */
static int take_port_within(endpoint *at, port_range ports, bool listens)
{
    int taken = take_first_port(at, ports, ports.first < ports.last, listens);

    if (taken < 0 && errno == EADDRINUSE)
        taken = take_first_port(at, ports, false, listens);
    if (taken >= 0 && !endpoint_of_socket(taken, at))
        descriptor_close(&taken);
    return taken;
}

int endpoint_listen_within(endpoint *at, port_range ports)
{
    return take_port_within(at, ports, true);
}

int endpoint_reserve_within(endpoint *at, port_range ports)
{
    return take_port_within(at, ports, false);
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

void endpoint_keep_alive(int socket, double seconds)
{
    int interval = (int)MIN(MAX(seconds, 1), LONGEST_KEEPALIVE_SECONDS);

    (void)(set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true) &&
           set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval) &&
           set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval) &&
           set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES));
}

uid_t endpoint_user_at(int socket)
{
    struct ucred other;
    socklen_t length = sizeof other;

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &length) == 0 ? other.uid
                                                                             : (uid_t)-1;
}

bool endpoint_has_foreign_user(int socket)
{
    endpoint own;

    return !endpoint_of_socket(socket, &own) ||
           (endpoint_family(&own) == AF_UNIX && endpoint_user_at(socket) != geteuid());
}
