/* Spares the ranks of one host the sequencer, as long as they submit the same things in the same
 * order, which is what training does.
 *
 * It holds the operations of all ranks back, and proposes them to the other ranks. As many as all
 * have proposed alike run at once, on a lane of their own. If that is none, every rank announces
 * what it holds. So the sequencer still finds any other order, and explains any mismatch.
 *
 * A proposal cannot be taken back, so a round has to end whenever the sequencer could have got on.
 * It could only if every rank had announced something or joined, or if the group were ending. So a
 * rank in one of those states declines any round that another begins. */
#ifndef ENGINE_MATCHER_H
#define ENGINE_MATCHER_H

#include "lane/lane_set.h"
#include "lane/proposal.h"
#include "negotiation/member.h"

typedef struct matcher {
    member *member;
    lane_set *lanes;
    /* NULL if it passes everything straight on. */
    const team *team;
    int64_t fusion_threshold;

    /* Op groups that the member has admitted. */
    request_queue held;
    /* A join and those after it, which cannot be admitted until the round has ended. */
    request_queue deferred;
    /* One of all those needs the sequencer. */
    bool must_announce;

    bool is_in_round;
    proposal own;

    /* For how long this rank has waited in its latest round, and has seen the next wait for it. */
    double waited;
    double late_by;
    bool is_timed;
    /* Of the round that ended last. */
    bool came_last;
    uint64_t counted_microseconds;
} matcher;

/* `fusion_threshold` is the same on all ranks. */
void matcher_init(matcher *self, member *member, lane_set *lanes, const team *everyone,
                  int64_t fusion_threshold);

/* Takes one op group from the head of `submitted`. */
void matcher_submit(matcher *self, request_queue *submitted);

/* True if anything moved. */
bool matcher_turn(matcher *self);

/* Looks so often whether the round for what it holds can end. True if it has. */
bool matcher_await_round(matcher *self, int looks);

/* Gives all that it has to the member, and all that comes later. True if it had any. */
bool matcher_stop(matcher *self);

void matcher_advance_timer(matcher *self, double elapsed);

static inline bool matcher_has_requests(const matcher *self)
{
    return self->held.head != NULL || self->deferred.head != NULL;
}

#endif
