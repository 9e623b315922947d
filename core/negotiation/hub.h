/* The side of a rank that faces its children in the tree. It matches their announcements by key,
 * and passes verdicts back to them. Its own member is one of those children. */
#ifndef NEGOTIATION_HUB_H
#define NEGOTIATION_HUB_H

#include "tally.h"

typedef struct child {
    buffer *downwards;
    /* What each of its ids stands for. Every entry holds a reference. */
    ARRAY(name *) names;
} child;

typedef struct hub {
    int job_size;
    child *children;
    int child_count;

    /* A name's holder is its tally, which has a reference too. */
    name_table names;
    tally_queue spare;

    /* For the caller to take: keys that every child has announced. */
    tally_queue complete;
    /* The first reason that a child gave for closing. Its status is ROUNDEL_OK until then. */
    roundel_fault complaint;
    bool closed;
    bool out_of_memory;
} hub;

void hub_free(hub *self);

/* Handles one message from a child. Marks `body` bad if it makes no sense. */
void hub_receive(hub *self, int child, int type, reader *body);

/* Each sends its message down. The first two are the end of the tally. */
void hub_take(hub *self, tally *tally);
void hub_reject(hub *self, tally *tally, const roundel_fault *why);
void hub_run(hub *self, algorithm algorithm);
void hub_close(hub *self, const roundel_fault *why);

#endif
