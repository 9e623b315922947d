/* Whether messages should bypass the caches.
 *
 * Cores that share a last-level cache pass data fastest through it. Between sockets or chiplets,
 * every line has to be taken back from the reader before it can be written again, and going through
 * memory is several times quicker. Virtual machines hide which is the case, and ranks move, so the
 * writer times both kinds of store now and then, on memory that it is about to overwrite anyway. */
#include <string.h>

#include "clock.h"
#include "link.h"
#include "uncached.h"

enum {
    SAMPLE_BYTES = 8 << 10,
    /* A sample takes about a hundredth of the time that this much data does. */
    BYTES_PER_SAMPLE = 2 << 20
};

/* Bypassing slows the reader too, so it has to win by this factor. Measured, the factor is about
 * 0.5 with a shared cache, and 2 to 4 without. */
static const double margin = 1.25;

static bool sample(char *memory)
{
    static const char zeros[SAMPLE_BYTES];
    char *second = memory + SAMPLE_BYTES;

    uncached_finish();
    double began = clock_now();
    memcpy(memory, zeros, SAMPLE_BYTES);
    uncached_finish();
    double between = clock_now();
    uncached_copy(second, zeros, SAMPLE_BYTES);
    uncached_finish();
    return between - began > margin * (clock_now() - between);
}

bool shm_readers_are_far(outbox *outbox, char *message, size_t bytes)
{
    if (bytes < 2 * (size_t)SAMPLE_BYTES)
        return false;
    if (outbox->head - outbox->sampled_at >= BYTES_PER_SAMPLE) {
        bool far = sample(message);

        /* One sample may have been interrupted, so it takes two to change the verdict. */
        if (far == outbox->last_sample)
            outbox->readers_are_far = far;
        outbox->last_sample = far;
        outbox->sampled_at = outbox->head;
    }
    return outbox->readers_are_far;
}
