/* The shortest way for a few bytes through shared memory: every member of a small team writes one
 * message for all the others, and reads theirs. Building a schedule would take longer than that.
 *
 * An eager message has the digest of an ordered op group, or the input of a tiny all-reduce, or
 * both. With only the input, it is the very message that recursive doubling would send, so a rank
 * that has joined can answer it with that schedule. */
#ifndef LANE_EAGER_H
#define LANE_EAGER_H

#include "transfer/transfer.h"

enum {
    /* The ranks that recursive doubling reduces in one round. */
    MAX_EAGER_RANKS = 4,
    /* Past this, the schedule costs little beside the data, and may have a better plan. */
    MAX_EAGER_BYTES = 4 << 10
};

typedef struct eager_exchange {
    /* The first of the op group. NULL while none is under way. */
    const request *subject;
    bool has_digest;
    bool has_tensor;
    /* It is for eager_stream.h. */
    bool is_streamed;
    /* 0 stands for an op group that this rank has refused. */
    uint64_t digest;
    bool is_sent;
    /* Known at the end. Without that, nothing was reduced. */
    bool digests_agree;
} eager_exchange;

/* It is the same on all members. */
bool eager_reaches(const routes *routes, const team *team);

/* Whether a request's whole work fits on one, given the algorithm that was asked for. */
bool eager_fits(const request *subject, algorithm algorithm);

/* It borrows the transfer's channel and counters. */
outcome eager_advance(eager_exchange *self, transfer *transfer, const kernel_set *kernels,
                      roundel_fault *fault);

#endif
