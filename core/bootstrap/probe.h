/* Timed streams of bytes over TCP's route, while a job forms. These block. */
#ifndef BOOTSTRAP_PROBE_H
#define BOOTSTRAP_PROBE_H

#include "rendezvous.h"
#include "transfer/routes.h"

enum {
    PROBE_CHANNEL = FIRST_LANE_CHANNEL + LANE_BULK,
    /* Enough to open the connections and to leave TCP's slow start. */
    PROBE_ROUND_TRIPS = 24,
    LONGEST_PROBE_SECONDS = 2
};

/* Waits briefly for the link. Rank 0 sends its heartbeats meanwhile. */
void probe_await_link(const route *route, rendezvous *rendezvous);

/* Streams to and from all those peers at once, each of which does the same with this member, and
 * gives the bytes a second that arrive from all together. There may be none. */
roundel_status probe_both_ways(const route *route, rendezvous *rendezvous, const int *peers,
                               int count, double round_trip, double *rate, roundel_fault *fault);

#endif
