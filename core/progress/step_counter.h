/* Counts a program's steps from the signs that it gives of them. Any thread. */
#ifndef PROGRESS_STEP_COUNTER_H
#define PROGRESS_STEP_COUNTER_H

#include <stdatomic.h>
#include <stdint.h>

typedef enum step_sign {
    SIGN_OPTIMIZER,
    SIGN_SPAN,
    SIGN_COMMIT,
    SIGN_COUNT
} step_sign;

/* All zeros is a new one. */
typedef struct step_counter {
    /* The steps, and below them a bit for each sign that the latest has given. */
    _Atomic uint64_t state;
} step_counter;

/* A step may give each sign once, so the next step is the one that repeats a sign. */
void step_counter_note(step_counter *self, step_sign sign);
uint64_t step_counter_read(const step_counter *self);

#endif
