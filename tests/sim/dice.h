/* The only source of chance. Calls are kept to one a statement where their order matters, because
 * compilers evaluate arguments in different orders and a seed must mean the same under each. */
#ifndef SIM_DICE_H
#define SIM_DICE_H

#include "macros.h"
#include "reference.h"

typedef struct dice {
    uint64_t state;
} dice;

/* From 0 to `limit` - 1. */
static inline int roll(dice *self, int limit)
{
    return limit > 1 ? (int)(random_next(&self->state) % (uint64_t)limit) : 0;
}

static inline bool one_in(dice *self, int chances)
{
    return roll(self, chances) == 0;
}

/* Below 2^bits, with every order of magnitude as likely as another. */
static inline int roll_magnitude(dice *self, int bits)
{
    return roll(self, 1 << roll(self, bits + 1));
}

static inline void shuffle(dice *self, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = roll(self, i + 1);
        int moved = items[i];

        items[i] = items[other];
        items[other] = moved;
    }
}

#define PICK(dice, choices) ((choices)[roll(dice, (int)COUNT_OF(choices))])

#endif
