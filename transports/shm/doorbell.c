/* Sleeping and waking. While all ranks are awake, data moves without a system call. */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "descriptor.h"
#include "link.h"

enum {
    /* A rank that is too busy ever to sleep must still notice a death. */
    POLLS_PER_CHECK = 4096,
    EVENTS_PER_CHECK = 64
};

void shm_wake(neighbour *peer)
{
    /* It can fail only if the peer has gone, or has bytes to wake it already. */
    if (atomic_exchange(&peer->region->wakefulness, AWAKE) != AWAKE)
        (void)send(peer->socket, "", 1, MSG_NOSIGNAL);
}

static void answer(roundel_link *link, neighbour *peer)
{
    char rings[64];
    ssize_t got = recv(peer->socket, rings, sizeof rings, 0);

    if (got > 0 || (got < 0 && descriptor_would_block()))
        return;
    peer->lost = true;
    (void)epoll_ctl(link->epoll, EPOLL_CTL_DEL, peer->socket, NULL);
}

static void wake_those_owed(roundel_link *link)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (; link->owed != NULL; link->owed = link->owed->next_owed) {
        if (atomic_load(&link->owed->region->wakefulness) >= link->owed->owed)
            shm_wake(link->owed);
        link->owed->owed = AWAKE;
    }
}

int shm_poll(roundel_link *link)
{
    struct epoll_event events[EVENTS_PER_CHECK];

    if (link->owed != NULL)
        wake_those_owed(link);
    if (!link->armed && --link->polls_until_check > 0)
        return 0;
    link->polls_until_check = POLLS_PER_CHECK;

    int count = epoll_wait(link->epoll, events, EVENTS_PER_CHECK, 0);
    for (int i = 0; i < count; i++)
        answer(link, events[i].data.ptr);
    return count > 0;
}

int shm_arm(roundel_link *link)
{
    link->armed = true;
    atomic_store(&link->own->region->wakefulness, ASLEEP);
    return link->epoll;
}

void shm_disarm(roundel_link *link)
{
    link->armed = false;
    atomic_store(&link->own->region->wakefulness, AWAKE);
}
