/* The side of a rank that faces its children in the tree. It matches their announcements by key,
 * and passes responses back to them. Its own member is one of those children. */
#ifndef NEGOTIATION_AGGREGATOR_H
#define NEGOTIATION_AGGREGATOR_H

#include "probe_matcher.h"
#include "wait_timer.h"

typedef struct child {
    buffer *downwards;
    /* What each of its ids stands for. Every entry holds a reference. */
    ARRAY(name *) names;
    /* It has a part in the batch that is being sent down. */
    bool in_batch;
    /* For the wait timer. */
    double counted_until;
} child;

typedef struct aggregator {
    scopes *scopes;
    int job_size;
    child *children;
    int child_count;
    /* The owner keeps it up to date while a timeline is on. */
    double now;
    /* The owner counts the turns, and advances the timer. */
    uint64_t turn;
    wait_timer timer;

    /* A name's holder is its ready entry, which has a reference too. */
    name_table names;
    ready_queue spare;
    probe_matcher probes;

    /* For the caller to take: keys that every child has announced, and scopes in which all have
     * joined. */
    ready_queue complete;
    ARRAY(scope *) joined;
    /* The latest key for which all children but one have given inputs, or NULL. */
    ready_entry *nearly_complete;
    /* The first reason that a child gave for closing. Its status is ROUNDEL_OK until then. */
    roundel_fault close_reason;
    bool closed;
    bool out_of_memory;
} aggregator;

void aggregator_free(aggregator *self);

/* Handles one message from a child. Marks `body` bad if it makes no sense. */
void aggregator_receive(aggregator *self, int child, int type, reader *body);

void aggregator_end_entry(aggregator *self, ready_entry *ready);

/* Drops the ready entries of sets that have been removed. Their members fail those requests
 * unprompted.
 */
void aggregator_purge(aggregator *self);

/* Each of these sends its message down. The first three end the ready entry. A child that has had
 * an offer of the inputs is not sent them again. */
void aggregator_send_inputs(aggregator *self, ready_entry *ready, ready_timing timing, blob inputs);
void aggregator_take(aggregator *self, ready_entry *ready, ready_timing timing);
void aggregator_reject(aggregator *self, ready_entry *ready, const rejection *rejection);
void aggregator_send_placeholder(aggregator *self, const scope *scope, blob ops);
void aggregator_run(aggregator *self);
void aggregator_end_join(aggregator *self, scope *scope, join_info info);
void aggregator_close(aggregator *self, const roundel_fault *why);

#endif
