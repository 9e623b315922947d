/* The side of a rank that faces its children in the tree. It matches their announcements by key,
 * and passes verdicts back to them. Its own member is one of those children. */
#ifndef NEGOTIATION_HUB_H
#define NEGOTIATION_HUB_H

#include "tally.h"

typedef struct child {
    buffer *downwards;
    /* What each of its ids stands for. Every entry holds a reference. */
    ARRAY(name *) names;
    /* It has a part in the batch that is being sent down. */
    bool in_batch;
} child;

typedef struct hub {
    scopes *scopes;
    int job_size;
    child *children;
    int child_count;
    /* The owner keeps it up to date while a timeline is on. */
    double now;

    /* A name's holder is its tally, which has a reference too. */
    name_table names;
    tally_queue spare;

    /* For the caller to take: keys that no child has yet to announce, and scopes in which all have
     * joined. */
    tally_queue complete;
    ARRAY(scope *) joined;
    /* The first reason that a child gave for closing. Its status is ROUNDEL_OK until then. */
    roundel_fault complaint;
    bool closed;
    bool out_of_memory;
} hub;

void hub_free(hub *self);

/* Handles one message from a child. Marks `body` bad if it makes no sense. */
void hub_receive(hub *self, int child, int type, reader *body);

void hub_end_tally(hub *self, tally *tally);

/* Drops the tallies of sets that have been removed. Their members fail those requests unprompted.
 */
void hub_purge(hub *self);

/* The rest is in dispatch.c. Each sends its message down; the first two end the tally. */
void hub_take(hub *self, tally *tally, remark remark);
void hub_reject(hub *self, tally *tally, const rejection *rejection);
void hub_ghost(hub *self, const scope *scope, blob unit);
void hub_run(hub *self);
void hub_end_join(hub *self, scope *scope, join_note note);
void hub_close(hub *self, const roundel_fault *why);

#endif
