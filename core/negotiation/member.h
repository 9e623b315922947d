/* Every rank's part in negotiation: it announces its own requests and carries out the responses. */
#ifndef NEGOTIATION_MEMBER_H
#define NEGOTIATION_MEMBER_H

#include "messages.h"
#include "op_tracker.h"
#include "piggyback.h"

/* All zeros piggybacks nothing. */
typedef struct piggybacking {
    size_t limit;
    /* Writes a request's output. */
    void (*reduce)(void *user, request *subject, const char *const inputs_by_rank[]);
    void *user;
} piggybacking;

typedef struct member {
    const topology *topology;
    int rank;
    scopes *scopes;
    buffer *upwards;
    piggybacking piggybacking;
    /* NULL unless its parent is another rank. */
    offers *offers;
    /* The owner keeps it up to date while a timeline is on. */
    double now;

    /* A name has one reference while it is pending. Until the response comes, the holder of an op
     * group's first name is its first request. */
    name_table names;
    size_t eviction_cursor;
    /* The id of the name that was claimed last. */
    uint32_t latest_name;
    size_t pending;
    /* Joins, and announcements of collectives. */
    size_t unanswered;
    buffer ops;
    buffer input;
    op_tracker tracker;
    /* The microseconds for which the others have waited for this rank, as the sequencer says. */
    uint64_t waited_for;

    request_queue forming;
    size_t forming_length;
    request_queue probes;

    /* For the caller to take: whole op groups in the order to run them, and requests that need no
     * lane, most of them because they failed. */
    request_queue planned[LANE_COUNT];
    request_queue finished;

    bool out_of_memory;
    bool asked_to_close;
    /* Why the group has ended. Its status is ROUNDEL_OK until then. */
    roundel_fault cause;
    /* A failure ended it while responses were due, which other ranks may have heard. */
    bool may_lack_batches;
} member;

void member_free(member *self);

/* Takes one op group from the head of `submitted`. */
void member_submit(member *self, request_queue *submitted);

/* The same in two steps, for an op group that may turn out to need no announcement. The first gives
 * an empty queue if it has failed already. */
request_queue member_admit(member *self, request_queue *submitted);
void member_announce(member *self, request_queue ops);

/* Sends and receives do not count, since they keep no order with collectives. */
static inline bool member_awaits_sequencer(const member *self)
{
    return self->unanswered > 0 || self->forming.head != NULL;
}

/* Lets go of a completed request, so that its name can be used again. */
void member_retire(member *self, request *request);

void member_ask_to_close(member *self, const roundel_fault *why);

static inline bool member_is_closed(const member *self)
{
    return self->cause.status != ROUNDEL_OK;
}

/* Fails every request that is not planned, and every later one. Only the first cause counts. */
void member_close(member *self, const roundel_fault *why);

/* Handles one message from above. Marks `body` bad if it makes no sense. */
void member_receive(member *self, int type, reader *body);

#endif
