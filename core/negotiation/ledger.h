/* What a rank waits for and what it did last, kept so that a hang can explain itself. */
#ifndef NEGOTIATION_LEDGER_H
#define NEGOTIATION_LEDGER_H

#include "model/request.h"

enum {
    RECENT_OPERATIONS = 4
};

typedef struct memory_of_operation {
    roundel_collective collective;
    /* Its name is the end of the operation's, since generated names differ there. */
    key key;
    char spelling[96];
} memory_of_operation;

typedef struct ledger {
    /* What the owner wants new entries to be dated, so that no clock is read for them. */
    double date;
    /* The first request of each unit that is pending. */
    request *oldest;
    request *newest;
    size_t length;
    size_t blocking;

    /* Everything that has completed, and the part of it that the caller had submitted. */
    uint64_t retired;
    uint64_t operations;
    /* Operation n is at n % RECENT_OPERATIONS. */
    memory_of_operation recent[RECENT_OPERATIONS];
} ledger;

void ledger_enter(ledger *self, request *first);

/* For every request that completes, whether it was entered or not. */
void ledger_retire(ledger *self, request *request);

#endif
