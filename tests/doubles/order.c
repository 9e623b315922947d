/* Checks that ranks make the same calls, and use their communicators in the same order. */
#include <stdio.h>
#include <sys/socket.h>

#include "communicator.h"

enum {
    DESCRIPTION_BYTES = 160
};

/* One of this process's devices, and another rank's. */
typedef struct pair {
    struct pair *next;
    int device;
    int their_process;
    int their_device;
    ncclComm_t latest;
    turn turn;
} pair;

/* Under `communicators_lock`. */
static pair *pairs;

static pair *pair_with(ncclComm_t comm, int rank)
{
    const peer *other = &comm->peers[rank];

    for (pair *each = pairs; each != NULL; each = each->next) {
        if (each->device == comm->device && each->their_process == other->process &&
            each->their_device == other->device)
            return each;
    }

    pair *added = zeroed(sizeof *added);
    *added = (pair){pairs, comm->device, other->process, .their_device = other->device};
    pairs = added;
    return added;
}

static bool involves(const launch *work, int rank)
{
    for (int i = 0; i < work->count; i++) {
        if (work->calls[i].signature.kind < SEND || work->calls[i].peer == rank)
            return true;
    }
    return false;
}

void take_turns(launch *work)
{
    work->turns = zeroed((size_t)work->comm->size * sizeof(turn));
    pthread_mutex_lock(&communicators_lock);
    for (int rank = 0; rank < work->comm->size; rank++) {
        if (!involves(work, rank))
            continue;

        pair *both = pair_with(work->comm, rank);
        both->turn.changes += both->latest != work->comm;
        both->latest = work->comm;
        work->turns[rank] = both->turn;
    }
    pthread_mutex_unlock(&communicators_lock);
}

void forget_turns(ncclComm_t self)
{
    pthread_mutex_lock(&communicators_lock);
    for (int rank = 0; rank < self->size; rank++) {
        pair *both = pair_with(self, rank);

        both->latest = NULL;
        both->turn = (turn){.aborts = both->turn.aborts + 1};
    }
    pthread_mutex_unlock(&communicators_lock);
}

static _Noreturn void report_crossing(const launch *work, int rank)
{
    broken("ranks %d and %d use their communicators in different orders", work->comm->rank, rank);
}

static const char *describe(const signature *self, char *text)
{
    (void)snprintf(text, DESCRIPTION_BYTES,
                   "%s(count %zu, type %d, reduction %d, root %d) in place %d of its group",
                   call_name(self->kind), self->count, (int)self->dtype, (int)self->reduction,
                   self->root, self->place);
    return text;
}

void check_match(const launch *work, int rank, const header *ours, const header *theirs)
{
    const signature *a = &ours->signature;
    const signature *b = &theirs->signature;
    call_kind counterpart = a->kind == SEND ? RECEIVE : a->kind == RECEIVE ? SEND : a->kind;
    char texts[2][DESCRIPTION_BYTES];

    if (ours->turn.aborts == theirs->turn.aborts && ours->turn.changes != theirs->turn.changes)
        report_crossing(work, rank);
    REQUIRE(b->kind == counterpart && a->count == b->count && a->dtype == b->dtype &&
                a->reduction == b->reduction && a->root == b->root && a->place == b->place,
            "calls do not match: rank %d made %s, and rank %d %s", work->comm->rank,
            describe(a, texts[0]), rank, describe(b, texts[1]));
}

static bool has_claimed(const peer *other, turn ours)
{
    header theirs;

    for (int i = 0; i < CHANNELS; i++) {
        if (recv(other->sockets[i], &theirs, sizeof theirs, MSG_PEEK | MSG_DONTWAIT) ==
                sizeof theirs &&
            theirs.turn.aborts == ours.aborts && theirs.turn.changes == ours.changes)
            return true;
    }
    return false;
}

void check_for_crossing(const launch *work, int rank)
{
    pthread_mutex_lock(&communicators_lock);
    for (ncclComm_t each = handle_newest(HANDLE_COMMUNICATOR); each != NULL;
         each = (ncclComm_t)each->handle.older) {
        /* Only between exchanges is a header the next thing to read. */
        for (int i = 0; each->linked && !each->exchanging && i < each->size; i++) {
            if (pair_with(each, i) == pair_with(work->comm, rank) &&
                has_claimed(&each->peers[i], work->turns[rank]))
                report_crossing(work, rank);
        }
    }
    pthread_mutex_unlock(&communicators_lock);
}
