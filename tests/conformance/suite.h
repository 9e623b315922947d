/* Gathers cases into rounds, decides who takes part in each and how it is submitted, and runs and
 * checks them. Every rank makes the same calls. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "trial.h"

typedef enum stage {
    WHOLE_JOB,
    /* The operations of a round are spread over all the member sets. */
    PROCESS_SETS,
    /* Likewise, and some members of each have joined. */
    JOINED_RANKS
} stage;

typedef struct suite suite;

/* Adds the process sets. `job` must outlive the suite. */
suite *suite_new(const job *job, uint64_t seed);

/* Removes the process sets, and returns how many cases have run. */
int suite_finish(suite *self);

/* Runs the cases that `add_cases` passes to suite_add_case(). */
void suite_run_stage(suite *self, stage stage, void (*add_cases)(suite *self));

/* Gives the case its members and its root, and runs the round if that is then full. */
void suite_add_case(suite *self, trial wanted);

const job *suite_job(const suite *self);
stage suite_stage(const suite *self);

/* Returns a number below `choices`, on which all ranks agree. */
int suite_pick(suite *self, int choices);

#endif
