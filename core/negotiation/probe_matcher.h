/* An aggregator's part in probes. A send waits for its receive at the lowest rank that has both
 * ends below it, and that is on the receiver's way to the root. So a probe is registered all along
 * that way, and stays there until its rank withdraws it. */
#ifndef NEGOTIATION_PROBE_MATCHER_H
#define NEGOTIATION_PROBE_MATCHER_H

#include "ready_entry.h"

typedef struct registered_probe {
    int rank;
    /* To the child that has the rank below it. */
    buffer *downwards;
    char *prefix;
    bool is_answered;
} registered_probe;

typedef struct probe_matcher {
    /* NULL at the root. */
    buffer *upwards;
    ARRAY(registered_probe) probes;
    /* The sends that lack their receives, so that no sender is passed over for ever. */
    ready_entry *oldest;
    ready_entry *newest;
} probe_matcher;

void probe_matcher_free(probe_matcher *self);

/* Takes a PROBE from the child that `downwards` leads to. False if memory ran out. */
bool probe_matcher_register(probe_matcher *self, buffer *downwards, const probe_message *probe);

/* For an entry that one child has announced and another has not. It ignores all but sends. */
void probe_matcher_add(probe_matcher *self, ready_entry *ready);
/* For any entry, once it is complete or dropped. */
void probe_matcher_remove(probe_matcher *self, ready_entry *ready);

/* Passes a FOUND on towards its receiver, unless that has withdrawn its probes meanwhile. */
void probe_matcher_pass_down(const probe_matcher *self, const key *send);

#endif
