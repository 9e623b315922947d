/* The reports of one roll call, as rank 0 has them, and what can be said from them. */
#ifndef VIGIL_ROLL_H
#define VIGIL_ROLL_H

#include "tidings.h"

typedef struct roll_call {
    const roster *roster;
    /* The bodies of the REPORTs, and where each rank's lies. Its length is 0 until it has come. */
    buffer bodies;
    ARRAY(struct {
        size_t offset;
        size_t length;
    })
    places;
    int count;
} roll_call;

/* False if memory ran out. */
bool roll_begin(roll_call *self, const roster *roster);
void roll_add(roll_call *self, int rank, blob body);
/* Leaves it empty. */
void roll_free(roll_call *self);

/* False if the rank has not answered. The names in it last until the roll changes. */
bool roll_find(const roll_call *self, int rank, report *out);

/* A rank that has not answered does not count as stuck. */
pulse roll_pulse(const roll_call *self);

/* The one that has waited longest on any rank. Its collective is 0 if there is none. */
mention roll_oldest_wait(const roll_call *self);

/* These are in explain.c, and stay short however large the job is. The second needs a roll call
 * that asked about the oldest wait. */
void explain_divergence(const roll_call *self, text *out);
void explain_lateness(const roll_call *self, const mention *oldest, text *out);

/* All of it, for `roundel status`. support/status.h has the format. */
void roll_write_status(const roll_call *self, buffer *out);

#endif
