/* Who has submitted one key so far, and with which op groups. */
#ifndef NEGOTIATION_READY_ENTRY_H
#define NEGOTIATION_READY_ENTRY_H

#include "messages.h"

typedef struct claim {
    rank_run ranks;
    /* Its op group, within the ready entry's. */
    size_t offset;
    size_t length;
} claim;

typedef struct ready_entry {
    struct ready_entry *next;
    name *name;
    scope *scope;
    /* Children that have neither announced it nor joined. */
    int missing;
    /* The child that announced it last, and when none was missing any more. */
    int latest;
    double completed;
    /* The aggregator's turn in which this rank's own member announced it. */
    uint64_t own_turn;

    /* For the wait timer, and what that gave for the latest child. */
    struct {
        struct ready_entry *next_undated;
        bool is_undated;
        double since;
        uint64_t microseconds;
    } wait;

    /* Its place among the probe matcher's sends. */
    struct {
        struct ready_entry *earlier;
        struct ready_entry *later;
        bool is_listed;
    } unmatched;

    ARRAY(claim) claims;
    buffer encoded;
    /* Some claim differs from the first. */
    bool disputed;
    /* What has been piggybacked, by how many children, and which has had an offer of it, or 0. */
    buffer inputs;
    int input_givers;
    int offered_to;

    /* Each child's id for the key, plus one. 0 if it has not arrived. */
    uint32_t child_ids[];
} ready_entry;

typedef struct ready_queue {
    ready_entry *head;
    ready_entry *tail;
} ready_queue;

/* NULL if memory ran out. */
ready_entry *ready_entry_new(int children);
void ready_entry_clear(ready_entry *self, int children);
void ready_entry_free(ready_entry *self);

/* An empty op group repeats the last. False if memory ran out. */
bool ready_entry_add(ready_entry *self, rank_run ranks, blob ops);

/* Puts the claims in order of rank, and joins neighbours that agree. */
void ready_entry_merge(ready_entry *self);

/* They are empty unless so many children have given theirs, and agree. */
static inline blob ready_entry_inputs(const ready_entry *self, int children)
{
    bool is_whole = self->input_givers == children && !self->disputed;

    return (blob){self->inputs.data, is_whole ? self->inputs.end : 0};
}

static inline blob ready_entry_ops(const ready_entry *self, const claim *claim)
{
    return (blob){self->encoded.data + claim->offset, claim->length};
}

static inline void ready_queue_push(ready_queue *queue, ready_entry *item)
{
    item->next = NULL;
    if (queue->head != NULL)
        queue->tail->next = item;
    else
        queue->head = item;
    queue->tail = item;
}

static inline ready_entry *ready_queue_pop(ready_queue *queue)
{
    ready_entry *item = queue->head;

    if (item != NULL)
        queue->head = item->next;
    return item;
}

#endif
