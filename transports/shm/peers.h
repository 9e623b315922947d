/* The ranks of this host, with the socket and the rings that lead to each. */
#ifndef SHM_PEERS_H
#define SHM_PEERS_H

#include "shared_file.h"

typedef struct shm_peer {
    int rank;
    int socket;
    bool lost;
    region *region;
    /* One pair for each channel. */
    ring_pair *rings;

    /* The doorbell keeps its list of deferred wake-ups here, so that it never allocates. */
    uint32_t wake_from;
    struct shm_peer *next_to_wake;
} shm_peer;

typedef struct peer_table {
    /* In ascending order of rank, this one included. */
    shm_peer *items;
    shm_peer *own;
    /* Each rank's index among the items, or -1 if it is on another host. */
    int *indices;
    int count;
    int job_size;
    /* The most ranks on any host of the job. */
    int largest_host;
    ring_pair *all_rings;
} peer_table;

/* Takes a zeroed table. Returns false if memory ran out, and the table must still be freed. */
bool shm_peers_init(peer_table *self, const roundel_link_config *config);

/* Points every peer at its region and its rings, once the file is mapped. */
void shm_peers_attach(peer_table *self, const shared_file *file);

/* It closes the peers' sockets too. */
void shm_peers_free(peer_table *self);

static inline shm_peer *shm_peer_of(const peer_table *self, int rank)
{
    return &self->items[self->indices[rank]];
}

static inline size_t shm_own_index(const peer_table *self)
{
    return (size_t)(self->own - self->items);
}

#endif
