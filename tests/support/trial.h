/* One operation on test data, which knows what its result must be. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "expect.h"
#include "reference.h"

/* A rank of a test job. */
typedef struct job {
    roundel_group *group;
    int rank;
    int size;
    /* Each rank's host, from TEST_HOSTS ("0,0,1"), or NULL if all share one. */
    int *hosts;
    /* The ring sums in its own order, so it is given data for which that does not matter. */
    flavour flavour;
} job;

job job_join(void);
void job_leave(job *self);

typedef struct trial {
    /* Set these first. `op` needs no size, name or buffers. */
    roundel_op op;
    uint64_t seed;
    bool in_place;
    /* Bytes by which the buffers miss their alignment. */
    size_t skew;

    const job *job;
    char name[48];
    char *memory;
    roundel_request *request;
} trial;

/* Makes the buffers and a name from the seed, which must be the same on all ranks. */
roundel_op *trial_prepare(trial *self, const job *job);

/* Checks the output, that the input and the bytes around both are untouched, and frees them. */
void trial_check(trial *self);

/* Both of those, around roundel_execute(). */
void trial_run(trial *self, const job *job);

/* A float32 sum. */
trial trial_sum(uint64_t seed, int64_t count);

#endif
