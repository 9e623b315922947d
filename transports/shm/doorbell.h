/* Sleeping and waking. While all ranks are awake, data moves without a system call.
 *
 * Every pair of ranks has a local socket. A byte on it wakes a sleeper, and the kernel closes it
 * when a process dies, in whatever state that left the memory.
 *
 * No wake-up is lost, because both sides write and then read, in sequential consistency: a rank
 * publishes and then looks whether its peer sleeps, and a sleeper says so and then looks again. The
 * fence between the two waits for a cache miss, so it is left to the next poll, where one fence
 * serves all that has been published since the last. */
#ifndef SHM_DOORBELL_H
#define SHM_DOORBELL_H

#include "peers.h"

/* Whatever wakes a rank from one state also wakes it from the later ones. */
typedef enum sleep_state {
    AWAKE,
    AWAITS_DATA,
    AWAITS_ROOM
} sleep_state;

typedef struct doorbell {
    /* The peers that have been notified since the last poll. */
    shm_peer *to_wake;
    region *own_region;
    /* It is -1 until the doorbell is opened. */
    int epoll;
    int polls_until_check;
    bool armed;
} doorbell;

/* Starts to watch the peers' sockets. Returns false with errno. */
bool shm_doorbell_open(doorbell *self, const peer_table *peers);
void shm_doorbell_close(doorbell *self);

/* These three are the transport's calls of the same names. A poll marks the peers that are lost. */
int shm_doorbell_poll(doorbell *self);
int shm_doorbell_arm(doorbell *self);
void shm_doorbell_disarm(doorbell *self);

void shm_doorbell_wake(shm_peer *peer);

/* Wakes the peer, at the latest in the next poll, if it is in `state` or a later one. */
static inline void shm_doorbell_notify(doorbell *self, shm_peer *peer, sleep_state state)
{
    if (peer->wake_from == AWAKE) {
        peer->next_to_wake = self->to_wake;
        self->to_wake = peer;
    }
    if (peer->wake_from != AWAITS_DATA)
        peer->wake_from = state;
    if (atomic_load_explicit(&peer->region->sleep_state, memory_order_relaxed) >= state)
        shm_doorbell_wake(peer);
}

/* Asks to be woken when a peer makes room. Returns true if the caller must then look once more. */
static inline bool shm_doorbell_await_room(doorbell *self)
{
    if (self->armed)
        atomic_store(&self->own_region->sleep_state, AWAITS_ROOM);
    return self->armed;
}

#endif
