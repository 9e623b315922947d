/* The file that a host's ranks map: its size, and where everything lies in it. The file is
 * anonymous, so it has no name that could leak or be found. */
#ifndef SHM_SHARED_FILE_H
#define SHM_SHARED_FILE_H

#include <roundel/transport.h>

#include "ring.h"

/* One rank's part of the file. Its rings, by peer and channel, are followed by its outboxes and by
 * the swap buffers that it starts with. */
typedef struct region {
    /* A sleep_state of doorbell.h. */
    alignas(LINE_PAIR) _Atomic uint32_t sleep_state;
    ring rings[];
} region;

typedef struct shared_file {
    /* NULL until the file is mapped. */
    char *memory;
    size_t region_bytes;
    size_t outbox_offset;
    size_t outbox_bytes;
    size_t swap_offset;
    size_t swap_buffer_bytes;
    uint32_t swap_buffers_per_region;
    uint32_t swap_buffers_per_channel;
    size_t window;
    int ranks;
    int channels;
} shared_file;

/* `ranks` are those of this host, and `largest_host` is the most ranks on any host of the job. */
shared_file shm_file_layout(int ranks, int largest_host, int channels, size_t least_window);

/* Returns the descriptor of a new, empty file, or -1 with errno. */
int shm_file_create(void);

/* The caller may close the descriptor afterwards. Returns false with errno. */
bool shm_file_map(shared_file *self, int descriptor);
void shm_file_unmap(shared_file *self);

static inline size_t shm_file_bytes(const shared_file *self)
{
    return self->region_bytes * (size_t)self->ranks;
}

static inline region *shm_file_region(const shared_file *self, size_t index)
{
    return (region *)(self->memory + index * self->region_bytes);
}

static inline char *shm_file_outbox(const shared_file *self, region *owner, int channel)
{
    return (char *)owner + self->outbox_offset + (size_t)(channel - 1) * self->outbox_bytes;
}

/* Swap buffers are numbered through all the regions, because they change owners. */
static inline char *shm_file_swap_buffer(const shared_file *self, uint32_t number)
{
    uint32_t each = self->swap_buffers_per_region;

    return self->memory + number / each * self->region_bytes + self->swap_offset +
           number % each * self->swap_buffer_bytes;
}

#endif
