/* Who belongs to one epoch of an elastic job, and what its members say to each other about the
 * next. */
#ifndef MEMBERSHIP_LETTER_H
#define MEMBERSHIP_LETTER_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "endpoint.h"
#include "macros.h"

enum {
    MAX_MEMBERS = 1024
};

typedef struct person {
    /* Random, and for as long as its process lives. 0 stands for whoever answers at the door. */
    uint64_t id;
    endpoint door;
    /* Those that are admitted together are ranked by it. */
    int32_t seniority;
} person;

typedef struct membership {
    /* Random, and the same in all epochs. */
    uint64_t job;
    uint64_t epoch;
    /* Some member had committed a step, in this epoch or an earlier one. */
    int32_t has_state;
    /* Someone was left out who may still be alive. */
    int32_t has_outcast;
    /* By rank. Without any, the job is over. */
    int32_t count;
    person people[MAX_MEMBERS];
} membership;

static inline size_t membership_bytes(const membership *self)
{
    return offsetof(membership, people) + (size_t)self->count * sizeof(person);
}

static inline void membership_copy(membership *to, const membership *from)
{
    memmove(to, from, membership_bytes(from));
}

/* Its rank, or -1. */
static inline int membership_find(const membership *self, uint64_t id)
{
    for (int rank = 0; rank < self->count; rank++) {
        if (self->people[rank].id == id)
            return rank;
    }
    return -1;
}

typedef enum letter_kind {
    /* From someone who wants in. DECREE answers it. */
    LETTER_KNOCK,
    /* Both say how the sender stands. The second answers the first. */
    LETTER_ASK,
    LETTER_TELL,
    /* Paxos, for the next epoch. TELL answers these too. */
    LETTER_PREPARE,
    LETTER_PROPOSE,
    /* The sender's own epoch. */
    LETTER_DECREE,
    /* The process that a letter was for no longer has that door. */
    LETTER_GONE,
    LETTER_LIMIT
} letter_kind;

/* How a member stands. */
typedef struct stance {
    /* Its latest commit, as a number that only grows. 0 if it has none. */
    uint64_t progress;
    /* It has been in a group of this job. */
    int32_t is_initiated;
    int32_t is_ready;
    int32_t is_leaving;
    /* The highest ballots that it has promised and accepted. */
    uint64_t promised;
    uint64_t accepted;
} stance;

/* A later epoch begins from the best state of the last, so any commit in it is further on. */
static inline void stance_note_commit(stance *self, uint64_t epoch)
{
    /* Enough for a million commits a second, for twelve days. */
    const uint64_t commits_in_epoch = (uint64_t)1 << 40;

    self->progress = MAX(self->progress, epoch * commits_in_epoch) + 1;
}

/* Any may be lost, late or repeated. Only its first letter_bytes() travel. */
typedef struct letter {
    int32_t kind;
    person from;
    uint64_t to;
    uint64_t job;
    uint64_t epoch;
    /* The one asked for, or under which a decree was made. */
    uint64_t ballot;
    stance stance;
    /* What is proposed or decreed, or in a TELL what was accepted. */
    membership enclosure;
} letter;

static inline size_t letter_bytes(const letter *self)
{
    return offsetof(letter, enclosure) + membership_bytes(&self->enclosure);
}

#endif
