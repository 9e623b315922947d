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
    /* One that needs the sequencer, and those after it. They wait for the round to end. */
    request_queue deferred;

    bool is_in_round;
    proposal own;
    /* Of this round or else the last. A rank learns in the next how long the others waited. */
    bool came_last;
    bool is_timed;
    double waited;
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

/* Gives all that it has to the member, for when it will get no more turns. True if there was any.
 */
bool matcher_give_up(matcher *self);

void matcher_advance_timer(matcher *self, double elapsed);

static inline bool matcher_has_requests(const matcher *self)
{
    return self->held.head != NULL || self->deferred.head != NULL;
}

#endif
