/* The connections between rank 0 and every other member, over which a job forms. Each record on
 * them is a status with its message or, if that is ROUNDEL_OK, a payload.
 *
 * Once all are there, no rank has long work between two records, so silence means that it is frozen
 * or cut off. Rank 0 may have to wait for others, and sends empty records as heartbeats meanwhile.
 */
#ifndef BOOTSTRAP_STAR_H
#define BOOTSTRAP_STAR_H

#include "message_stream.h"
#include "model/topology.h"
#include "options/options.h"

typedef struct star {
    /* This member, and how many there are. The last of them are the servers. */
    int rank;
    int size;
    /* By rank. Rank 0 has one open for every other rank, and they have one for rank 0. */
    message_stream *streams;
    const options *options;
    /* Names hosts in messages. NULL until it is known. */
    const topology *topology;
    double next_heartbeat;
    int servers;
} star;

/* What rank 0 tells each member once all are there. */
typedef struct star_place {
    int32_t member;
    int32_t members;
    int32_t servers;
} star_place;

/* It starts without connections. False if memory ran out. One that is all zeros can be closed. */
bool star_init(star *self, int rank, int size, const options *options);
void star_close(star *self);

/* For a member but rank 0, which has had only its own idea of the job. False if memory ran out. */
bool star_take_place(star *self, star_place place);

rank_label star_label(const star *self, int member);

/* Takes over the connection to a rank, in place of any that it has. */
void star_attach(star *self, int rank, net_stream stream);

static inline bool star_has(const star *self, int rank)
{
    return net_stream_is_open(&self->streams[rank].stream);
}

/* For rank 0. It sends them if they are due, and returns when they next are. */
double star_send_heartbeats(star *self);

/* These block for as long as the peer may be silent. False means that errno says why. */

/* `why` is read only after a failure, and `payload` only after success. */
bool star_send(const star *self, message_stream *to, roundel_status status,
               const roundel_fault *why, blob payload);
/* A payload has to be exactly `bytes` long. */
bool star_receive(star *self, int rank, roundel_fault *outcome, void *payload, size_t bytes);

/* Describes a connection that has failed with errno. */
roundel_status star_report_loss(const star *self, int rank, roundel_fault *fault);

#endif
