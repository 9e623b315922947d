#include "step_counter.h"

#include <stdbool.h>

void step_counter_note(step_counter *self, step_sign sign)
{
    uint64_t bit = (uint64_t)1 << sign;
    uint64_t old = self->state;
    uint64_t next;

    do {
        bool is_next_step = old == 0 || (old & bit) != 0;

        next = (is_next_step ? ((old >> SIGN_COUNT) + 1) << SIGN_COUNT : old) | bit;
    } while (!atomic_compare_exchange_weak(&self->state, &old, next));
}

uint64_t step_counter_read(const step_counter *self)
{
    return self->state >> SIGN_COUNT;
}
