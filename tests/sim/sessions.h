/* Carries the streams between hosts through the library's own sessions, and resets them at random.
 * A packet that has arrived is one that the reader's kernel has acknowledged. */
#ifndef SIM_SESSIONS_H
#define SIM_SESSIONS_H

#include "link.h"

bool sessions_carry(const roundel_link *from, const roundel_link *to);

/* Both return the bytes that they moved. The first write in either direction opens the sessions. */
size_t sessions_write(roundel_link *from, roundel_link *to, int channel, const struct iovec *parts,
                      int count, size_t most);
size_t sessions_read(roundel_link *to, roundel_link *from, int channel, const struct iovec *parts,
                     int count);

/* Frees this rank's ends of its connections to `peer`. */
void sessions_free(const roundel_link *link, int peer);

#endif
