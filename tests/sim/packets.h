/* What is on its way from one rank to another. */
#ifndef SIM_PACKETS_H
#define SIM_PACKETS_H

#include "link.h"

stream *stream_between(roundel_link *from, const roundel_link *to, int channel);

/* Returns the time, which is `earliest` or later. */
int64_t wake_later(const roundel_link *link, int64_t earliest);

/* The caller fills in the data. */
packet *post(roundel_link *from, roundel_link *to, int channel, size_t bytes);

/* Frees the packet at `place`, and puts the next one there. */
void discard(roundel_link *from, int channel, packet **place);

/* Loses the packets to `peer` that arrive after `time`. */
void link_lose_packets(roundel_link *from, int peer, int64_t time);

#endif
