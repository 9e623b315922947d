/* The connections between rank 0 and every other rank, over which a job forms. Each record on them
 * is a status with its message or, if that is ROUNDEL_OK, a payload. */
#ifndef BOOTSTRAP_STAR_H
#define BOOTSTRAP_STAR_H

#include "model/topology.h"
#include "record_stream.h"

typedef struct star {
    int rank;
    int size;
    /* By rank. Rank 0 has one open for every other rank, and they have one for rank 0. */
    record_stream *streams;
} star;

/* It starts without connections. False if memory ran out. One that is all zeros can be closed. */
bool star_init(star *self, int rank, int size);
void star_close(star *self);

/* Takes over the connection to a rank, in place of any that it has. */
void star_attach(star *self, int rank, net_stream stream);

static inline bool star_has(const star *self, int rank)
{
    return net_stream_is_open(&self->streams[rank].stream);
}

/* These block until the deadline. False means that errno says why. */

/* `why` is read only after a failure, and `payload` only after success. */
bool star_send(record_stream *to, roundel_status status, const roundel_fault *why, blob payload,
               double deadline);
/* A payload has to be exactly `bytes` long. */
bool star_receive(record_stream *from, roundel_fault *outcome, void *payload, size_t bytes,
                  double deadline);

/* Describes a connection that has failed with errno. `topology` is NULL while it is not known. */
roundel_status star_report_loss(const topology *topology, int rank, roundel_fault *fault);

#endif
