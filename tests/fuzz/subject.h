/* One rank's negotiator and watchdog, with no links and no lanes, driven by steps that are bytes.
 */
#ifndef FUZZ_SUBJECT_H
#define FUZZ_SUBJECT_H

#include "fuzz.h"
#include "negotiation/negotiator.h"
#include "watchdog/watchdog.h"

enum {
    /* Rank 0 has the children 1 and 2, and rank 2 relays for 3 and 4. */
    JOB_SIZE = 5,
    /* How many different things STEP_SUBMIT can submit. The last two are a probe and a join. */
    SUBMISSION_COUNT = 11,
    /* Added to one of those, it puts the operation on the latest set. */
    ON_SET = 20 * SUBMISSION_COUNT
};

/* A step is one of these bytes and a byte of argument. */
typedef enum step {
    /* The argument picks a neighbour. A byte of length follows, and then what it has sent. */
    STEP_HEAR,
    STEP_SUBMIT,
    /* Adds a set, or with an argument above zero removes that one. */
    STEP_CHANGE_SETS,
    /* A turn, and then every request that is planned or has failed completes. */
    STEP_TURN,
    STEP_TICK,
    STEP_ASK_STATUS,
    STEP_LOSE,
    STEP_LEAVE,
    STEP_COUNT
} step;

typedef struct subject {
    options options;
    team everyone;
    control control;
    negotiator negotiator;
    watchdog watchdog;
    /* It has refused a message, which ends a real rank's group. */
    bool has_refused;
    int successes;
    /* The set that was added last. */
    int set;
} subject;

/* `self` must not move afterwards. */
void subject_init(subject *self, int rank);
void subject_free(subject *self);

/* Takes steps until they run out, or a message is refused. */
void subject_play(subject *self, reader *steps);

#endif
