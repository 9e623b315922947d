/* The conformance suite's parts: cases.c says what to try, casting.c who takes part and in what
 * manner, and rounds.c runs it. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "trial.h"

enum {
    ROUND_LENGTH = 96,
    /* The whole job, and three process sets. */
    PARTIES = 4
};

typedef enum stage {
    WHOLE_JOB,
    /* The operations of a round are spread over all the parties. */
    PROCESS_SETS,
    /* Likewise, and some members of each have joined. */
    JOINED_RANKS
} stage;

/* Neighbouring trials that are submitted with one call. */
typedef struct unit {
    int first;
    int length;
    /* The length that it may reach. Above one, it is a grouped submit. */
    int room;
    const party *party;
    int priority;
    bool ordered;
} unit;

typedef struct suite {
    job job;
    /* The same on every rank, and different on each. */
    uint64_t shared_random;
    uint64_t own_random;
    stage stage;
    party parties[PARTIES];

    trial round[ROUND_LENGTH];
    int length;
    unit units[ROUND_LENGTH];
    int unit_count;
    int total;
} suite;

/* A number below `choices`, on which all ranks agree. */
static inline int pick(suite *self, int choices)
{
    return (int)(random_next(&self->shared_random) % (uint64_t)choices);
}

/* One of this rank's own. */
static inline int pick_alone(suite *self, int choices)
{
    return (int)(random_next(&self->own_random) % (uint64_t)choices);
}

void add_cases(suite *self);

void add_parties(suite *self);
void remove_parties(suite *self);

/* Puts a case in the round, with a party, a root and a manner, and runs the round if it is full. */
void add_case(suite *self, trial wanted);

/* Runs and checks what has been added. */
void run_round(suite *self);

#endif
