/* Rank 0's side of admission. Anything may connect to its port, so no connection can hold up the
 * others, and one that is not a rank of this job changes nothing. */
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "admission.h"
#include "array.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"

enum {
    /* Connections that have yet to prove themselves. One more pushes out the oldest, which dials
     * again if it is a rank. */
    LOBBY_SIZE = 256,
    /* Long enough for an ordinary start, and short enough that nobody wonders what is going on. */
    REMINDER_SECONDS = 20
};

typedef struct caller {
    int socket;
    handshake handshake;
    double deadline;
} caller;

typedef struct lobby {
    rendezvous *star;
    int listener;
    int missing;
    /* The listener, the callers, and then the ranks that have been let in. */
    struct pollfd *watched;
    caller callers[LOBBY_SIZE];
    size_t next_seat;
    /* Why a rank was last turned away. Its status is ROUNDEL_OK if none was. */
    roundel_fault refusal;
} lobby;

static roundel_status vet(const rendezvous *star, claims claimed, roundel_fault *why)
{
    if (claimed.detail != star->size || claimed.rank < 1 || claimed.rank >= star->size)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "rank %d was told that the job has %d ranks, but rank 0 was told %d; check "
                    "WORLD_SIZE, and that no other job uses this MASTER_PORT",
                    claimed.rank, claimed.detail, star->size);
    if (star->sockets[claimed.rank] >= 0)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "two processes were told that they are rank %d; check RANK, and that no other "
                    "job uses this MASTER_PORT",
                    claimed.rank);
    return ROUNDEL_OK;
}

static void admit(lobby *self, caller *from)
{
    rendezvous *star = self->star;
    claims claimed = from->handshake.heard.claims;
    roundel_status response = vet(star, claimed, &self->refusal);

    if (handshake_answer(&from->handshake, from->socket, (claims){0, star->size}) &&
        send_response(from->socket, response, &self->refusal, 0) && response == ROUNDEL_OK) {
        star->sockets[claimed.rank] = from->socket;
        from->socket = -1;
        self->missing--;
    }
}

static void hear(lobby *self, caller *from)
{
    handshake_result result = handshake_advance(&from->handshake, from->socket);
    endpoint place;

    if (result == HANDSHAKE_PENDING)
        return;
    if (result == HANDSHAKE_PROVEN)
        admit(self, from);
    else if (result == HANDSHAKE_OTHER_VERSION)
        fault_set(&self->refusal, ROUNDEL_ERROR_PROTOCOL,
                  "it speaks protocol version %d, but rank 0 speaks version %d; install the same "
                  "Roundel on every host",
                  from->handshake.greeting.version, PROTOCOL_VERSION);
    else if (result == HANDSHAKE_OTHER_KEY)
        fault_set(&self->refusal, ROUNDEL_ERROR_INVALID,
                  "it called from %s without rank 0's secret, which is from %s",
                  endpoint_of_peer(from->socket, &place) ? endpoint_host(&place).string
                                                         : "somewhere",
                  self->star->venue.secret.source.string);
    descriptor_close(&from->socket);
}

/* Returns when the next one's time is up. */
static double drop_slow_callers(lobby *self)
{
    double now = clock_now();
    double next = INFINITY;

    for (caller *each = self->callers; each < self->callers + LOBBY_SIZE; each++) {
        if (each->socket >= 0 && each->deadline <= now)
            descriptor_close(&each->socket);
        else if (each->socket >= 0)
            next = MIN(next, each->deadline);
    }
    return next;
}

/* For when there are no more descriptors. False if the missing ranks would not fit in any case. */
static bool drop_oldest_caller(lobby *self)
{
    caller *oldest = NULL;
    int count = 0;

    for (size_t i = 0; i < LOBBY_SIZE; i++) {
        caller *each = &self->callers[(self->next_seat + i) % LOBBY_SIZE];

        if (each->socket >= 0 && count++ == 0)
            oldest = each;
    }
    if (oldest == NULL || count <= self->missing)
        return false;
    descriptor_close(&oldest->socket);
    return true;
}

static roundel_status let_in(lobby *self, roundel_fault *fault)
{
    int socket = endpoint_accept(self->listener);

    if (socket < 0 && (descriptor_would_block() || (errno == EMFILE && drop_oldest_caller(self))))
        return ROUNDEL_OK;
    if (socket < 0)
        return fail_errno(fault, "rank 0 cannot accept ranks");

    caller *place = &self->callers[self->next_seat++ % LOBBY_SIZE];
    descriptor_close(&place->socket);
    *place = (caller){.socket = socket, .deadline = clock_now() + HANDSHAKE_SECONDS};
    if (!may_be_a_rank(socket) || !handshake_begin(&place->handshake, socket, CALLEE,
                                                   &self->star->venue.secret.key, 0, (claims){0}))
        descriptor_close(&place->socket);
    return ROUNDEL_OK;
}

static void list_missing(const lobby *self, text *out)
{
    ARRAY(rank_run) missing = {0};
    bool listed = true;

    for (int rank = 1; rank < self->star->size && listed; rank++)
        listed = self->star->sockets[rank] >= 0 || array_push(&missing, (rank_run){rank, 1});
    topology_describe_ranks(NULL, out, missing.items, missing.count);
    free(missing.items);
    text_add(out, " of %d", self->star->size);
}

static void add_hints(const lobby *self, text *out)
{
    if (self->refusal.status != ROUNDEL_OK)
        text_add(out, "; a process was turned away because %s", self->refusal.message);
    if (self->star->venue.doubt.status != ROUNDEL_OK)
        text_add(out, "; %s", self->star->venue.doubt.message);
}

static roundel_status report_missing(const lobby *self, roundel_fault *fault)
{
    text out = TEXT_IN(fault->message);

    list_missing(self, &out);
    text_add(&out, " did not join within %g s (ROUNDEL_START_TIMEOUT)", self->star->timeout);
    add_hints(self, &out);
    return fault->status = ROUNDEL_ERROR_TIMEOUT;
}

static void remind(const lobby *self)
{
    roundel_fault note;
    text out = TEXT_IN(note.message);

    list_missing(self, &out);
    add_hints(self, &out);
    log_line(self->star->venue.options, LOG_WARNING, "still waiting for %s", note.message);
}

static roundel_status attend(lobby *self, double until, roundel_fault *fault)
{
    rendezvous *star = self->star;
    int seats = self->next_seat < LOBBY_SIZE ? (int)self->next_seat : LOBBY_SIZE;
    struct pollfd *callers = self->watched + 1;
    nfds_t count = 0;

    /* poll() refuses more entries than the process may have descriptors, even unused ones. */
    self->watched[count++] = (struct pollfd){.fd = self->listener, .events = POLLIN};
    for (int i = 0; i < seats; i++) {
        if (self->callers[i].socket >= 0)
            self->watched[count++] =
                (struct pollfd){.fd = self->callers[i].socket, .events = POLLIN};
    }
    struct pollfd *ranks = self->watched + count;
    for (int rank = 1; rank < star->size; rank++) {
        if (star->sockets[rank] >= 0)
            self->watched[count++] = (struct pollfd){.fd = star->sockets[rank], .events = POLLIN};
    }
    if (poll(self->watched, count, clock_milliseconds_until(until)) < 0 && errno != EINTR)
        return fail_errno(fault, "rank 0 cannot wait for the other ranks");

    /* A rank that has been let in has nothing to say, so news from it is that it has gone. */
    errno = ECONNRESET;
    for (int rank = 1; rank < star->size; rank++) {
        if (star->sockets[rank] >= 0 && (ranks++)->revents != 0)
            return rendezvous_lose(star, rank, fault);
    }
    for (int i = 0; i < seats; i++) {
        if (self->callers[i].socket >= 0 && (callers++)->revents != 0)
            hear(self, &self->callers[i]);
    }
    return self->watched[0].revents != 0 ? let_in(self, fault) : ROUNDEL_OK;
}

static roundel_status wait_for_all(lobby *self, roundel_fault *fault)
{
    double deadline = clock_now() + self->star->timeout;
    double reminder = clock_now() + REMINDER_SECONDS;

    while (self->missing > 0) {
        if (clock_now() >= deadline)
            return report_missing(self, fault);
        if (clock_now() >= reminder) {
            remind(self);
            reminder = deadline;
        }

        double next_drop = drop_slow_callers(self);
        if (attend(self, MIN(MIN(reminder, deadline), next_drop), fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status admit_ranks(rendezvous *self, roundel_fault *fault)
{
    lobby lobby = {.star = self, .listener = -1, .missing = self->size - 1};

    for (int i = 0; i < LOBBY_SIZE; i++)
        lobby.callers[i].socket = -1;

    lobby.watched = calloc((size_t)self->size + LOBBY_SIZE, sizeof *lobby.watched);
    roundel_status status = lobby.watched != NULL ? venue_open(&self->venue, &lobby.listener, fault)
                                                  : fail_no_memory(fault);
    if (status == ROUNDEL_OK)
        status = wait_for_all(&lobby, fault);

    /* Before anyone goes on, lest a quick rank's next group find this listener. */
    descriptor_close(&lobby.listener);
    free(lobby.watched);
    for (int i = 0; i < LOBBY_SIZE; i++)
        descriptor_close(&lobby.callers[i].socket);

    /* A rank that has gone meanwhile is found by the first exchange. */
    for (int rank = 1; rank < self->size; rank++) {
        if (self->sockets[rank] >= 0)
            send_response(self->sockets[rank], status, fault, 0);
    }
    return status;
}
