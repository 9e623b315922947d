/* Who has submitted one key so far, and with which units. */
#ifndef NEGOTIATION_TALLY_H
#define NEGOTIATION_TALLY_H

#include "messages.h"

typedef struct claim {
    rank_run ranks;
    /* Its unit, within the tally's. */
    size_t offset;
    size_t length;
} claim;

typedef struct tally {
    struct tally *next;
    name *name;
    scope *scope;
    /* Children that have neither announced it nor joined. */
    int missing;
    /* The child that announced it last, and when none was missing any more. */
    int latest;
    double completed;

    ARRAY(claim) claims;
    buffer units;
    /* Some claim differs from the first. */
    bool disputed;

    /* Each child's id for the key, plus one. 0 if it has not arrived. */
    uint32_t tickets[];
} tally;

typedef struct tally_queue {
    tally *head;
    tally *tail;
} tally_queue;

/* NULL if memory ran out. */
tally *tally_new(int children);
void tally_clear(tally *self, int children);
void tally_free(tally *self);

/* An empty unit repeats the last. False if memory ran out. */
bool tally_add(tally *self, rank_run ranks, blob unit);

/* Puts the claims in order of rank, and joins neighbours that agree. */
void tally_merge(tally *self);

static inline blob tally_unit(const tally *self, const claim *claim)
{
    return (blob){self->units.data + claim->offset, claim->length};
}

static inline void tally_push(tally_queue *queue, tally *item)
{
    item->next = NULL;
    *(queue->head != NULL ? &queue->tail->next : &queue->head) = item;
    queue->tail = item;
}

static inline tally *tally_pop(tally_queue *queue)
{
    tally *item = queue->head;

    if (item != NULL)
        queue->head = item->next;
    return item;
}

#endif
