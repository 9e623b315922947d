/* Rank 0's judgement of a job that waits. The pulses say when something is wrong, and a roll call
 * then finds out what. It checks again, since pulses are a few ticks old. */
#ifndef VIGIL_INQUIRY_H
#define VIGIL_INQUIRY_H

#include "options/options.h"
#include "roll.h"

typedef enum purpose {
    NO_INQUIRY,
    FOR_STATUS,
    FOR_DIVERGENCE,
    /* Finds the oldest wait, and then who lacks it. */
    FOR_OLDEST,
    FOR_MISSING
} purpose;

typedef struct inquiry {
    const options *options;
    const roster *roster;

    purpose purpose;
    uint64_t serial;
    int ticks;
    roll_call roll;
    mention question;
    char spelling[ROUNDEL_MAX_NAME_LENGTH + 1];

    bool has_reported_divergence;
    int lateness_reports;

    /* For the caller. It sets the first, and clears all that it has dealt with. */
    bool wants_status;
    buffer status;
    /* A roll call with `serial` and `question` is to go out. */
    bool is_calling;
    /* Why the group has to end. Its status is ROUNDEL_OK until then. */
    roundel_fault verdict;
} inquiry;

void inquiry_free(inquiry *self);

/* `all` is the whole job's. */
void inquiry_tick(inquiry *self, pulse all);

/* `body` is that of a REPORT from that rank. */
void inquiry_hear(inquiry *self, uint64_t serial, int rank, blob body);

#endif
