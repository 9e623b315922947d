/* Memory that a rank allocates in its host's shared file, so that the other ranks can reduce it
 * where it lies. Each rank has a range of that file, which takes up nothing until it is used. A
 * place is an offset in a rank's range, plus one. */
#ifndef TRANSFER_ARENA_H
#define TRANSFER_ARENA_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "array.h"

#define ARENA_BYTES_PER_RANK ((size_t)1 << 40)

typedef struct arena_block {
    char *data;
    size_t offset;
    size_t bytes;
} arena_block;

typedef struct arena_window {
    char *data;
    size_t bytes;
} arena_window;

typedef struct arena {
    /* -1 if the ranks share no file. Allocations are then private memory. */
    int file;
    int rank;

    pthread_mutex_t mutex;
    /* The same blocks, by ascending offset and by ascending address. */
    ARRAY(arena_block) by_offset;
    ARRAY(arena_block) by_address;
    atomic_bool is_in_use;
    bool has_detached;

    /* By rank, as far as they have been needed. They are the engine's. */
    ARRAY(arena_window) windows;
} arena;

/* `file` is borrowed, and may be -1. */
void arena_init(arena *self, int file, int rank);
/* It comes before the file is closed. What was allocated stays valid. */
void arena_close(arena *self);
void arena_free(arena *self);

/* These three are for any thread. The first maps `bytes` of the file over `data`, or leaves that
 * memory as it is if there is no file. Both are whole pages. False with errno. */
bool arena_share(arena *self, char *data, size_t bytes);
void arena_unshare(arena *self, char *data);
/* 0 unless all those bytes lie in one block. */
uint64_t arena_place_of(arena *self, const void *data, size_t bytes);

/* Makes a peer's range addressable up to a place. It may move what arena_locate() gave before. */
bool arena_reach(arena *self, int rank, uint64_t place);

static inline char *arena_locate(const arena *self, int rank, uint64_t place)
{
    return self->windows.items[rank].data + (place - 1);
}

/* A peer that was frozen may still write to a tensor after its operation has failed. So this gives
 * every block pages of its own, which that peer neither reaches nor sees. */
void arena_detach(arena *self);

#endif
