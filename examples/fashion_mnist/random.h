/* Random numbers that are the same on every host, which rand() does not promise. */
#ifndef RANDOM_H
#define RANDOM_H

#include <stdint.h>

/* A linear congruential generator with Knuth's constants. Only its high bits are any good. */
static inline uint32_t random_next(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static inline int random_below(uint64_t *state, int limit)
{
    return (int)((uint64_t)random_next(state) * (uint64_t)limit >> 32);
}

/* From -1 to 1. */
static inline float random_signed(uint64_t *state)
{
    return (float)random_next(state) * 0x1p-31f - 1;
}

#endif
