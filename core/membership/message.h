/* Who belongs to one epoch of an elastic job, and what its members say to each other about the
 * next. */
#ifndef MEMBERSHIP_MESSAGE_H
#define MEMBERSHIP_MESSAGE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "endpoint.h"
#include "macros.h"

enum {
    MAX_MEMBERS = 1024,
    /* Only so many watch each other for exits, which takes two connections for each pair. */
    MAX_WATCHING_MEMBERS = 128
};

/* One process. */
typedef struct node {
    /* It is random, and lasts as long as the process. 0 stands for whoever has the address. */
    uint64_t id;
    endpoint address;
    /* Nodes that are admitted together are ranked by it. */
    int32_t launch_rank;
    /* The rest of its slot: WORLD_SIZE, and a hash of its command line. Zeros if it has none. */
    int32_t launch_size;
    uint32_t command;
    /* ROUNDEL_ENCRYPT. One with another would keep the job's next group from forming. */
    int32_t encryption;
} node;

typedef struct membership {
    /* Random, and the same in all epochs. */
    uint64_t job;
    uint64_t epoch;
    /* Some member had committed a step, in this epoch or an earlier one. */
    int32_t has_state;
    /* The first that was left out and may still be alive, or zeros. */
    node evicted;
    /* One of those might go on without the job, so nobody is admitted for a while. */
    int32_t has_evicted;
    /* The members from this rank on were in no earlier epoch. */
    int32_t first_newcomer;
    /* The job is over because it has met the one that it had split from. */
    int32_t is_superseded;
    /* The members come first, by rank. Without any, the job is over. After them comes the last
     * member of each slot that has none now. */
    int32_t count;
    int32_t vacancy_count;
    node nodes[MAX_MEMBERS];
} membership;

static inline int membership_known_count(const membership *self)
{
    return self->count + self->vacancy_count;
}

static inline size_t membership_bytes(const membership *self)
{
    return offsetof(membership, nodes) + (size_t)membership_known_count(self) * sizeof(node);
}

static inline void membership_copy(membership *to, const membership *from)
{
    memmove(to, from, membership_bytes(from));
}

/* Its rank, or -1. */
static inline int membership_find(const membership *self, uint64_t id)
{
    for (int rank = 0; rank < self->count; rank++) {
        if (self->nodes[rank].id == id)
            return rank;
    }
    return -1;
}

typedef enum membership_message_kind {
    /* A process asks to be admitted. DECIDED answers it. */
    MEMBERSHIP_JOIN,
    /* It answers instead, from a process that has yet to create the job. */
    MEMBERSHIP_PENDING,
    /* Both carry the sender's status. The second answers the first. */
    MEMBERSHIP_QUERY,
    MEMBERSHIP_STATUS,
    /* Paxos, for the next epoch. STATUS answers these too. */
    MEMBERSHIP_PREPARE,
    MEMBERSHIP_PROPOSE,
    /* It carries the sender's own epoch. */
    MEMBERSHIP_DECIDED,
    /* The process that a message was for no longer has that address. */
    MEMBERSHIP_GONE,
    MEMBERSHIP_KIND_LIMIT
} membership_message_kind;

typedef struct member_status {
    /* Its latest commit, as a number that only grows. 0 if it has none. */
    uint64_t progress;
    /* The last epoch whose group it was in. */
    uint64_t last_run;
    /* How long it has asked to join. */
    double waited;
    /* It has been in an epoch, which binds it to that job, and in a group. */
    int32_t has_been_member;
    int32_t has_run;
    /* Its group is alive, and it holds its lease. */
    int32_t is_healthy;
    int32_t is_ready;
    int32_t is_leaving;
    /* It has heard from the job that its own has split from. */
    int32_t is_superseded;
    /* The highest ballots that it has promised and accepted. */
    uint64_t promised;
    uint64_t accepted;
} member_status;

/* A later epoch begins from the best state of the last, so any commit in it is further on. */
static inline void member_status_note_commit(member_status *self, uint64_t epoch)
{
    /* Enough for a million commits a second, for twelve days. */
    const uint64_t commits_in_epoch = (uint64_t)1 << 40;

    self->progress = MAX(self->progress, epoch * commits_in_epoch) + 1;
}

/* Any may be lost, late or repeated. Only its first membership_message_bytes() travel. */
typedef struct membership_message {
    int32_t kind;
    node from;
    uint64_t to;
    uint64_t job;
    uint64_t epoch;
    /* The one asked for, or under which a decision was made. */
    uint64_t ballot;
    member_status status;
    /* What is proposed or decided or, in a STATUS, what was accepted. */
    membership members;
} membership_message;

static inline size_t membership_message_bytes(const membership_message *self)
{
    return offsetof(membership_message, members) + membership_bytes(&self->members);
}

#endif
