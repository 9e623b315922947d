/* An aggregator that is not the root speaks for everything below it, with one message for each key.
 */
#ifndef NEGOTIATION_RELAY_H
#define NEGOTIATION_RELAY_H

#include "aggregator.h"
#include "piggyback.h"

typedef struct relay {
    aggregator *aggregator;
    buffer *upwards;
    offers *offers;
    /* The child that came last to the latest piggybacked operation. */
    int latest;
    bool has_asked_to_close;
} relay;

/* Passes up what the aggregator has gathered. */
void relay_report(relay *self);

/* Passes down one message from above. Marks `body` bad if it makes no sense. */
void relay_receive(relay *self, int type, reader *body);

#endif
