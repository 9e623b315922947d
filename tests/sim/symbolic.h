/* Runs every rank's schedule on expressions instead of numbers, and checks on the way that they
 * keep the rules of schedule.h. */
#ifndef SIM_SYMBOLIC_H
#define SIM_SYMBOLIC_H

#include "schedule/schedule.h"

/* All zeros is memory that nothing has written. */
typedef struct term {
    /* A hash of the whole expression: its inputs, their order and brackets, and its roundings. */
    uint64_t tree;
    /* The sum of a hash of each input, which tells how often each counts, in whatever order. */
    uint64_t inputs;
    /* The conversion that was applied last, or FORM_RAW. Applying it again changes nothing. */
    form converted;
} term;

term term_of_input(int rank, int64_t position);
/* Not commutative, and not associative. */
term term_combine(term left, term right);
term term_convert(term value, form to);

/* One term stands for `cell` elements, where no step of any rank cuts finer than that. */
typedef struct outputs {
    int64_t cell;
    int64_t cells;
    /* Rank after rank. */
    term *terms;
} outputs;

/* The schedules are sealed. `cell` is the most that the caller can accept, and the result's divides
 * it. The caller frees the terms with heap_return(). */
outputs run_symbolically(const schedule *schedules, int size, int64_t elements, int64_t cell,
                         bool in_place);

#endif
