/* The handshake and sealed messages, on a socket that someone else has connected and keeps. Unlike
 * a message_stream's, a message may have any size, and is sealed from where it is.
 *
 * plugin.h says how each of these is used, and how it fails. */
#ifndef NET_SEALED_CHANNEL_H
#define NET_SEALED_CHANNEL_H

#include <roundel/plugin.h>

#include <stdbool.h>

#include "fault.h"

roundel_status sealed_channel_open(int socket, bool is_caller, const char *secret, const char *peer,
                                   double seconds, roundel_channel **out, roundel_fault *fault);
void sealed_channel_close(roundel_channel *self);

roundel_status sealed_channel_send(roundel_channel *self, const void *message, size_t bytes,
                                   int *is_sent, roundel_fault *fault);
roundel_status sealed_channel_receive(roundel_channel *self, void **message, size_t *bytes,
                                      roundel_fault *fault);

#endif
