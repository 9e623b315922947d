#include "peers.h"

#include <stdlib.h>

#include "descriptor.h"

/* The rings of a host grow with the square of its ranks, and many ranks use few of them. */
enum {
    MOST_PREFAULTED_BYTES = 1 << 20
};

/* Returns 0 if memory ran out. */
static int most_ranks_on_a_host(const roundel_link_config *config)
{
    int *counts = calloc((size_t)config->size, sizeof(int));
    int largest = 0;

    if (counts == NULL)
        return 0;
    for (int rank = 0; rank < config->size; rank++) {
        int count = ++counts[config->hosts[rank]];

        largest = MAX(largest, count);
    }
    free(counts);
    return largest;
}

bool shm_peers_init(peer_table *self, const roundel_link_config *config)
{
    int host = config->hosts[config->rank];

    self->job_size = config->size;
    self->largest_host = most_ranks_on_a_host(config);
    self->items = calloc((size_t)config->size, sizeof(shm_peer));
    self->indices = calloc((size_t)config->size, sizeof(int));
    if (self->largest_host == 0 || self->items == NULL || self->indices == NULL)
        return false;

    for (int rank = 0; rank < config->size; rank++) {
        self->indices[rank] = config->hosts[rank] == host ? self->count : -1;
        if (config->hosts[rank] == host)
            self->items[self->count++] = (shm_peer){.rank = rank, .socket = -1};
    }
    self->own = shm_peer_of(self, config->rank);
    self->all_rings = calloc((size_t)self->count * (size_t)config->channels, sizeof(ring_pair));
    return self->all_rings != NULL;
}

void shm_peers_attach(peer_table *self, const shared_file *file)
{
    size_t channels = (size_t)file->channels;
    size_t own = shm_own_index(self);
    region *own_region = shm_file_region(file, own);
    bool prefaults = (size_t)self->count * channels * sizeof(ring) <= MOST_PREFAULTED_BYTES;

    for (size_t i = 0; i < (size_t)self->count; i++) {
        shm_peer *peer = &self->items[i];

        peer->region = shm_file_region(file, i);
        peer->rings = &self->all_rings[i * channels];
        for (size_t channel = 0; channel < channels; channel++) {
            ring_pair *pair = &peer->rings[channel];

            pair->out = &own_region->rings[i * channels + channel];
            pair->in = &peer->region->rings[own * channels + channel];
            if (prefaults && i != own) {
                ring_prefault(pair->out);
                ring_prefault(pair->in);
            }
        }
    }
}

void shm_peers_free(peer_table *self)
{
    for (int i = 0; i < self->count; i++)
        descriptor_close(&self->items[i].socket);
    free(self->all_rings);
    free(self->indices);
    free(self->items);
}
