/* An ordered stream of bytes for each peer and channel, made of non-blocking MPI messages. Nothing
 * here blocks but streams_close(). One thread at a time may call these. */
#ifndef MPI_STREAMS_H
#define MPI_STREAMS_H

#include "library.h"

enum {
    /* This is the size of a block, and so of the longest message. */
    STREAM_BLOCK_BYTES = 256 << 10,
    /* A stream has at most this many blocks on their way out. */
    STREAM_MOST_SENDS = 4
};

typedef struct streams streams;

/* Every message on `communicator` belongs to the streams. Returns NULL if memory ran out. */
streams *streams_new(MPI_Comm communicator, int size, int channels);

/* Waits until every rank has closed and no message is left. Returns false if that takes more than
 * `seconds`. MPI may then still use the memory, so streams_free() must not follow. */
bool streams_close(streams *self, double seconds);

/* Takes NULL too. */
void streams_free(streams *self);

/* These behave as the transport's functions of the same names. */
int64_t streams_write(streams *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault);
int64_t streams_read(streams *self, int peer, int channel, const struct iovec *parts, int count,
                     roundel_fault *fault);
bool streams_poll(streams *self);
bool streams_flushed(const streams *self, int channel);
size_t streams_footprint(const streams *self);

#endif
