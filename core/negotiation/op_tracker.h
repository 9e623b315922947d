/* What a rank waits for and what it did last, kept so that a hang can explain itself. */
#ifndef NEGOTIATION_OP_TRACKER_H
#define NEGOTIATION_OP_TRACKER_H

#include "model/request.h"

enum {
    RECENT_OPERATIONS = 4
};

typedef struct recent_op {
    roundel_collective collective;
    /* Its name is the end of the operation's, since generated names differ there. */
    key key;
    char name_text[96];
} recent_op;

typedef struct op_tracker {
    /* What the owner wants new entries to be dated, so that no clock is read for them. */
    double date;
    /* The first request of each op group that is pending. */
    request *oldest;
    request *newest;
    size_t length;
    size_t blocking;

    /* Everything that has completed, and the part of it that the caller had submitted. */
    uint64_t retired;
    uint64_t operations;
    /* Operation n is at n % RECENT_OPERATIONS. */
    recent_op recent[RECENT_OPERATIONS];
} op_tracker;

void op_tracker_enter(op_tracker *self, request *first);

/* For every request that completes, whether it was entered or not. */
void op_tracker_retire(op_tracker *self, request *request);

#endif
