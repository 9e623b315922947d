/* One connection for each peer and channel, opened on first use.
 *
 * Whichever rank needs a channel dials, so both usually do. The higher rank's connection is the one
 * that carries the channel, once the lower has answered it. The lower rank's is only held open
 * until then: if the higher rank dies before it has dialled, that connection fails, and the lower
 * does not wait for ever. */
#ifndef TCP_CHANNELS_H
#define TCP_CHANNELS_H

#include "endpoint.h"
#include "fault.h"
#include "poller.h"

typedef struct channels channels;

/* Takes over the listener, also if it fails. NULL means that errno says why. */
channels *channels_new(const roundel_link_config *config, poller *poller, int listener);
/* Gives control messages until the deadline to arrive, and then closes every socket. */
void channels_free(channels *self, double deadline);

/* Each card holds that rank's endpoint. */
void channels_set_peers(channels *self, const roundel_card *cards);

/* Drops callers that have not proved themselves in time. */
void channels_expire_callers(channels *self);

/* As a transport's write() and read(). */
int64_t channels_write(channels *self, int peer, int channel, const struct iovec *parts, int count,
                       roundel_fault *fault);
int64_t channels_read(channels *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault);

#endif
