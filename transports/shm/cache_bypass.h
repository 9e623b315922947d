/* Decides whether messages should bypass the caches.
 *
 * Cores that share a last-level cache pass data fastest through it. Between sockets or chiplets,
 * every line has to be taken back from the reader before it can be written again, and going through
 * memory is several times quicker. Virtual machines hide which is the case, and ranks move, so the
 * writer times both kinds of store now and then, on memory that it is about to overwrite anyway. */
#ifndef SHM_CACHE_BYPASS_H
#define SHM_CACHE_BYPASS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It starts as all zeros. */
typedef struct cache_bypass {
    uint64_t bytes_since_sample;
    bool last_sample;
    bool is_faster;
} cache_bypass;

/* The call may overwrite the message's memory. */
bool shm_should_bypass_cache(cache_bypass *self, char *message, size_t bytes);

#endif
