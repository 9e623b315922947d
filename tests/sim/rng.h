/* The only source of chance. Calls are kept to one a statement where their order matters, because
 * compilers evaluate arguments in different orders and a seed must mean the same under each. */
#ifndef SIM_RNG_H
#define SIM_RNG_H

#include "macros.h"
#include "reference.h"

typedef struct rng {
    uint64_t state;
} rng;

/* From 0 to `limit` - 1. */
static inline int rng_below(rng *self, int limit)
{
    return limit > 1 ? (int)(random_next(&self->state) % (uint64_t)limit) : 0;
}

static inline bool one_in(rng *self, int chances)
{
    return rng_below(self, chances) == 0;
}

/* Below 2^bits, with every order of magnitude as likely as another. */
static inline int rng_magnitude(rng *self, int bits)
{
    return rng_below(self, 1 << rng_below(self, bits + 1));
}

static inline void shuffle(rng *self, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = rng_below(self, i + 1);
        int moved = items[i];

        items[i] = items[other];
        items[other] = moved;
    }
}

#define PICK(rng, choices) ((choices)[rng_below(rng, (int)COUNT_OF(choices))])

#endif
