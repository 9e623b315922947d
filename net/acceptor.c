#include "acceptor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "array.h"
#include "clock.h"
#include "descriptor.h"
#include "endpoint.h"

enum {
    /* Beyond those that are expected. One more pushes out the oldest. */
    SPARE_PENDING = 256,
    /* Far fewer are accepted in a call than are pending or served, so that a flood cannot push out
     * a real peer before its turn. */
    ACCEPTS_PER_SERVE = 16,
    EVENTS_PER_SERVE = 128
};

typedef struct pending {
    incoming caller;
    double deadline;
} pending;

struct acceptor {
    acceptor_config config;
    /* It watches the listeners and the pending connections. */
    int epoll;
    ARRAY(int) listeners;
    /* Oldest first. */
    ARRAY(pending) pending;
};

acceptor *acceptor_new(const acceptor_config *config)
{
    acceptor *self = calloc(1, sizeof *self);

    if (self == NULL)
        return NULL;
    self->config = *config;
    self->epoll = DESCRIPTOR_FOR_THIS_PROCESS(epoll_create1(EPOLL_CLOEXEC));
    if (self->epoll >= 0)
        return self;
    acceptor_free(self);
    return NULL;
}

void acceptor_free(acceptor *self)
{
    int code = errno;

    if (self == NULL)
        return;
    for (size_t i = 0; i < self->pending.count; i++)
        net_stream_close(&self->pending.items[i].caller.stream);
    for (size_t i = 0; i < self->listeners.count; i++)
        descriptor_close(&self->listeners.items[i]);
    descriptor_close(&self->epoll);
    free(self->pending.items);
    free(self->listeners.items);
    free(self);
    errno = code;
}

static bool watch(const acceptor *self, int socket)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = socket};

    return epoll_ctl(self->epoll, EPOLL_CTL_ADD, socket, &event) == 0;
}

bool acceptor_listen(acceptor *self, int listener)
{
    if (listener >= 0 && array_reserve(&self->listeners, self->listeners.count + 1) &&
        watch(self, listener))
        return array_push(&self->listeners, listener);
    descriptor_close(&listener);
    return false;
}

void acceptor_stop_listening(acceptor *self, int listener)
{
    for (size_t i = 0; i < self->listeners.count; i++) {
        if (self->listeners.items[i] == listener) {
            (void)epoll_ctl(self->epoll, EPOLL_CTL_DEL, listener, NULL);
            descriptor_close(&listener);
            self->listeners.items[i] = self->listeners.items[--self->listeners.count];
        }
    }
}

void acceptor_set_expected(acceptor *self, int expected)
{
    self->config.expected = expected;
}

int acceptor_descriptor(const acceptor *self)
{
    return self->epoll;
}

bool incoming_answer(incoming *self, claims own)
{
    session_keys keys;

    return handshake_answer(&self->handshake, self->stream.socket, own) &&
           handshake_derive_keys(&self->handshake, &keys) && net_stream_seal(&self->stream, &keys);
}

/* Pending connections */

static incoming remove_pending(acceptor *self, size_t index)
{
    pending *removed = &self->pending.items[index];
    incoming caller = removed->caller;

    (void)epoll_ctl(self->epoll, EPOLL_CTL_DEL, caller.stream.socket, NULL);
    self->pending.count--;
    memmove(removed, removed + 1, (self->pending.count - index) * sizeof *removed);
    return caller;
}

static void drop_oldest(acceptor *self)
{
    incoming caller = remove_pending(self, 0);

    net_stream_close(&caller.stream);
}

double acceptor_expire(acceptor *self)
{
    while (self->pending.count > 0 && self->pending.items[0].deadline <= clock_now())
        drop_oldest(self);
    return self->pending.count > 0 ? self->pending.items[0].deadline : INFINITY;
}

bool acceptor_evict(acceptor *self)
{
    if (self->pending.count <= (size_t)self->config.expected)
        return false;
    drop_oldest(self);
    return true;
}

static void hand_over(const acceptor *self, incoming caller)
{
    self->config.on_incoming(self->config.user, &caller);
    net_stream_close(&caller.stream);
}

static void continue_handshake(acceptor *self, size_t index)
{
    incoming *caller = &self->pending.items[index].caller;

    caller->result = handshake_advance(&caller->handshake, caller->stream.socket);
    if (caller->result != HANDSHAKE_PENDING)
        hand_over(self, remove_pending(self, index));
}

/* False if this process lacks the means. A caller that has hung up is only dropped. */
static bool begin_handshake(acceptor *self, int socket)
{
    const acceptor_config *config = &self->config;
    pending added = {
        {.stream.socket = socket,
         .handshake = handshake_make(CALLEE, config->key, config->callee, (claims){0})},
        clock_now() + HANDSHAKE_SECONDS};

    if (endpoint_has_foreign_user(socket) || !handshake_begin(&added.caller.handshake, socket)) {
        descriptor_close(&socket);
        return true;
    }
    if (self->pending.count >= (size_t)config->expected + SPARE_PENDING)
        drop_oldest(self);
    if (array_reserve(&self->pending, self->pending.count + 1) && watch(self, socket))
        return array_push(&self->pending, added);
    descriptor_close(&socket);
    return false;
}

/* Listeners */

static void admit_by_user(const acceptor *self, int socket)
{
    uid_t user = endpoint_user_at(socket);

    if (user == geteuid() || user == 0)
        hand_over(self, (incoming){.stream.socket = socket, .result = HANDSHAKE_PROVEN});
    else
        descriptor_close(&socket);
}

static bool accept_from(acceptor *self, int listener)
{
    for (int count = 0; count < ACCEPTS_PER_SERVE; count++) {
        int socket = endpoint_accept(listener);

        /* The kernel reports a lack of descriptors even if nobody is waiting, so only the first
         * attempt, for which somebody is, can count as a failure. */
        if (socket < 0)
            return count > 0 || descriptor_would_block() ||
                   (errno == EMFILE && acceptor_evict(self));
        if (self->config.key == NULL)
            admit_by_user(self, socket);
        else if (!begin_handshake(self, socket))
            return false;
    }
    return true;
}

static void serve_if_pending(acceptor *self, int socket)
{
    for (size_t i = 0; i < self->pending.count; i++) {
        if (self->pending.items[i].caller.stream.socket == socket) {
            continue_handshake(self, i);
            return;
        }
    }
}

static bool is_listener(const acceptor *self, int socket)
{
    for (size_t i = 0; i < self->listeners.count; i++) {
        if (self->listeners.items[i] == socket)
            return true;
    }
    return false;
}

bool acceptor_serve(acceptor *self)
{
    struct epoll_event events[EVENTS_PER_SERVE];
    int count = epoll_wait(self->epoll, events, EVENTS_PER_SERVE, 0);

    if (count < 0)
        return errno == EINTR;
    /* Handshakes come first, since a new connection may push one out. */
    for (int i = 0; i < count; i++)
        serve_if_pending(self, events[i].data.fd);
    for (int i = 0; i < count; i++) {
        if (is_listener(self, events[i].data.fd) && !accept_from(self, events[i].data.fd))
            return false;
    }
    return true;
}
