/* One round in which the ranks of a host compare what they have submitted.
 *
 * Every rank writes one proposal for all the others: the digests of its next op groups, in order.
 * All then read the same proposals, and so find the same number of op groups on which they agree.
 * A proposal of one small all-reduce has the input too, so that the operation takes a single hop.
 *
 * A rank that dies may have reached only some of the others, which then disagree on the outcome. So
 * proposals have a channel to themselves, where none can be taken for a tensor. `lane` is the one
 * that runs what is agreed, and is idle while this rank proposes anything. */
#ifndef LANE_PROPOSAL_H
#define LANE_PROPOSAL_H

#include "lane.h"

enum {
    /* Each rank reads a message from every other, which a tree does better for many. */
    MAX_PROPOSING_RANKS = 8
};

typedef struct proposal {
    /* Op groups, from the head of the queue that was proposed. With none, the rank declines. */
    uint32_t length;
    /* For how long this rank waited in the round before. */
    uint32_t waited_microseconds;
} proposal;

typedef struct agreement {
    /* The op groups that all have proposed. */
    uint32_t length;
    /* That is one all-reduce, whose output has been written. */
    bool is_reduced;
    /* The longest in the others' proposals. */
    uint32_t waited_microseconds;
} agreement;

/* Whether the job's ranks can do this. It is the same on all of them. */
bool proposals_reach(const routes *routes);

/* The most op groups that a proposal can have. */
uint32_t proposal_capacity(const lane *lane);

/* `first` leads the op groups, each with its digest, and may be NULL if there are none. False if
 * there is no room yet. */
bool proposal_send(lane *lane, const team *team, proposal own, const request *first);

/* Whether some other member has begun a round. */
bool proposal_is_awaited(const lane *lane, const team *team);

/* Ends the round, or is false while a proposal is missing. A member that is lost has declined. An
 * op group that is agreed loses its places in the arena, unless it has them on every member. */
bool proposals_compare(lane *lane, const team *team, proposal own, request *first, agreement *out);

#endif
