/* A link's channels to all its peers, and the port on which it is called.
 *
 * A channel is one circuit or, for data to another host, several: a cloud caps each flow, and the
 * kernel each window. Its bytes then go round those in stripes of a fixed size, so both ends know
 * where the next byte is without being told. */
#ifndef TCP_CHANNELS_H
#define TCP_CHANNELS_H

#include "fault.h"
#include "poller.h"

typedef struct channels channels;

/* Takes over the listener, also if it fails. NULL means that errno says why. */
channels *channels_new(const roundel_link_config *config, poller *poller, int listener);
/* Gives what was written until the deadline to arrive, and then closes every socket. */
void channels_free(channels *self, double deadline);

/* Each card holds that rank's endpoint. */
void channels_set_peers(channels *self, const roundel_card *cards);

/* As their namesakes in a transport. */
int64_t channels_write(channels *self, int peer, int channel, const struct iovec *parts, int count,
                       roundel_fault *fault);
int64_t channels_read(channels *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault);
bool channels_have_flushed(const channels *self, int channel);
bool channels_poll(channels *self);
void channels_stop_reconnecting(channels *self);
void channels_disconnect(channels *self, int peer);

#endif
