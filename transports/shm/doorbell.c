#include "doorbell.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "descriptor.h"

enum {
    /* A rank that is too busy ever to sleep must still notice a death. */
    POLLS_PER_CHECK = 4096,
    EVENTS_PER_CHECK = 64
};

bool shm_doorbell_open(doorbell *self, const peer_table *peers)
{
    self->own_region = peers->own->region;
    self->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (self->epoll < 0)
        return false;

    for (shm_peer *peer = peers->items; peer < peers->items + peers->count; peer++) {
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = peer};

        if (peer != peers->own && epoll_ctl(self->epoll, EPOLL_CTL_ADD, peer->socket, &event) != 0)
            return false;
    }
    return true;
}

void shm_doorbell_close(doorbell *self)
{
    descriptor_close(&self->epoll);
}

void shm_doorbell_wake(shm_peer *peer)
{
    /* The send can fail only if the peer has gone, or has bytes to wake it already. */
    if (atomic_exchange(&peer->region->sleep_state, AWAKE) != AWAKE)
        (void)send(peer->socket, "", 1, MSG_NOSIGNAL);
}

static void drain_socket(doorbell *self, shm_peer *peer)
{
    char wake_ups[64];
    ssize_t got = recv(peer->socket, wake_ups, sizeof wake_ups, 0);

    if (got > 0 || (got < 0 && descriptor_would_block()))
        return;
    peer->lost = true;
    (void)epoll_ctl(self->epoll, EPOLL_CTL_DEL, peer->socket, NULL);
}

static void wake_notified_peers(doorbell *self)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (shm_peer *peer = self->to_wake; peer != NULL; peer = peer->next_to_wake) {
        if (atomic_load(&peer->region->sleep_state) >= peer->wake_from)
            shm_doorbell_wake(peer);
        peer->wake_from = AWAKE;
    }
    self->to_wake = NULL;
}

int shm_doorbell_poll(doorbell *self)
{
    struct epoll_event events[EVENTS_PER_CHECK];

    if (self->to_wake != NULL)
        wake_notified_peers(self);
    if (!self->armed && --self->polls_until_check > 0)
        return 0;
    self->polls_until_check = POLLS_PER_CHECK;

    int count = epoll_wait(self->epoll, events, EVENTS_PER_CHECK, 0);
    for (int i = 0; i < count; i++)
        drain_socket(self, events[i].data.ptr);
    return count > 0;
}

int shm_doorbell_arm(doorbell *self)
{
    self->armed = true;
    atomic_store(&self->own_region->sleep_state, AWAITS_DATA);
    return self->epoll;
}

void shm_doorbell_disarm(doorbell *self)
{
    self->armed = false;
    atomic_store(&self->own_region->sleep_state, AWAKE);
}
