#include "cache_bypass.h"

#include <string.h>

#include "clock.h"
#include "uncached.h"

enum {
    SAMPLE_BYTES = 8 << 10,
    /* A sample takes about a hundredth of the time that this much data does. */
    BYTES_PER_SAMPLE = 2 << 20
};

/* Bypassing slows the reader too, so it has to win by this factor. Measured, the factor is about
 * 0.5 with a shared cache, and 2 to 4 without. */
static const double margin = 1.25;

static bool measure_bypass_wins(char *memory)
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

bool shm_should_bypass_cache(cache_bypass *self, char *message, size_t bytes)
{
    if (bytes < 2 * (size_t)SAMPLE_BYTES)
        return false;
    self->bytes_since_sample += bytes;
    if (self->bytes_since_sample >= BYTES_PER_SAMPLE) {
        bool wins = measure_bypass_wins(message);

        /* One sample may have been interrupted, so it takes two to change the decision. */
        if (wins == self->last_sample)
            self->is_faster = wins;
        self->last_sample = wins;
        self->bytes_since_sample = 0;
    }
    return self->is_faster;
}
