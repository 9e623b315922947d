/* Rank 0's side of admission. Anything may connect to its port, so no connection can hold up the
 * others, and one that is not a rank of this job changes nothing. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "admission.h"
#include "array.h"
#include "clock.h"
#include "descriptor.h"
#include "parse.h"

enum {
    /* Connections that have yet to say hello. One more pushes out the oldest, which dials again if
     * it is a rank. */
    LOBBY_SIZE = 256
};

typedef struct caller {
    int socket;
    hello hello;
    size_t received;
} caller;

typedef struct lobby {
    rendezvous *star;
    int listener;
    int missing;
    caller callers[LOBBY_SIZE];
    size_t next_seat;
    /* Why a rank was last turned away. Its status is ROUNDEL_OK if none was. */
    roundel_fault refusal;
} lobby;

/* Debian maps a host's own name to a loopback address, while other hosts know it by a real one. */
static bool is_misleading(const endpoint *point, const launch *launch)
{
    endpoint numeric;

    return launch->port != 0 && endpoint_is_loopback(point) &&
           !endpoint_parse(&numeric, launch->address, 0) &&
           !parse_is_word(launch->address, "localhost");
}

static roundel_status open_listener(lobby *self, const launch *launch, roundel_fault *fault)
{
    meeting_points points;
    endpoint *point = points.items;

    if (find_meeting_points(&points, launch, fault) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < points.count && self->listener < 0; i++) {
        point = &points.items[i];
        if (is_misleading(point, launch))
            endpoint_parse(point, "0.0.0.0", launch->port);
        self->listener = endpoint_listen(point);
    }
    if (self->listener < 0)
        return fail_errno(fault, "rank 0 cannot listen on %s (MASTER_ADDR and MASTER_PORT)",
                          endpoint_describe(point).string);
    return ROUNDEL_OK;
}

static roundel_status vet(const rendezvous *star, const hello *hello, roundel_fault *why)
{
    if (hello->version != PROTOCOL_VERSION)
        return fail(why, ROUNDEL_ERROR_PROTOCOL,
                    "rank %d speaks protocol version %d, but rank 0 speaks version %d; install the "
                    "same Roundel on every host",
                    hello->rank, hello->version, PROTOCOL_VERSION);
    if (hello->size != star->size || hello->rank < 1 || hello->rank >= star->size)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "rank %d was told that the job has %d ranks, but rank 0 was told %d; check "
                    "WORLD_SIZE, and that no other job uses this MASTER_PORT",
                    hello->rank, hello->size, star->size);
    if (star->sockets[hello->rank] >= 0)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "two processes were told that they are rank %d; check RANK, and that no other "
                    "job uses this MASTER_PORT",
                    hello->rank);
    return ROUNDEL_OK;
}

static void hear(lobby *self, caller *from)
{
    ssize_t got = recv(from->socket, (char *)&from->hello + from->received,
                       sizeof from->hello - from->received, 0);

    if (got < 0 && descriptor_would_block())
        return;
    if (got > 0 && (from->received += (size_t)got) < sizeof from->hello)
        return;

    if (got > 0 && memcmp(from->hello.magic, HELLO_MAGIC, sizeof HELLO_MAGIC) == 0) {
        if (vet(self->star, &from->hello, &self->refusal) == ROUNDEL_OK) {
            self->star->sockets[from->hello.rank] = from->socket;
            from->socket = -1;
            self->missing--;
        } else {
            send_verdict(from->socket, self->refusal.status, &self->refusal, 0);
        }
    }
    descriptor_close(&from->socket);
}

static roundel_status let_in(lobby *self, roundel_fault *fault)
{
    int socket = endpoint_accept(self->listener);

    if (socket < 0)
        return descriptor_would_block() ? ROUNDEL_OK
                                        : fail_errno(fault, "rank 0 cannot accept ranks");

    caller *seat = &self->callers[self->next_seat++ % LOBBY_SIZE];
    descriptor_close(&seat->socket);
    *seat = (caller){.socket = socket};
    return ROUNDEL_OK;
}

static roundel_status report_missing(const lobby *self, roundel_fault *fault)
{
    ARRAY(rank_run) missing = {0};
    text out = TEXT_IN(fault->message);
    bool listed = true;

    for (int rank = 1; rank < self->star->size && listed; rank++)
        listed = self->star->sockets[rank] >= 0 || array_push(&missing, (rank_run){rank, 1});
    roster_describe(NULL, &out, missing.items, missing.count);
    free(missing.items);

    text_add(&out, " of %d did not join within %g s (ROUNDEL_START_TIMEOUT)", self->star->size,
             self->star->timeout);
    if (self->refusal.status != ROUNDEL_OK)
        text_add(&out, "; a process was turned away because %s", self->refusal.message);
    return fault->status = ROUNDEL_ERROR_TIMEOUT;
}

static roundel_status wait_for_all(lobby *self, roundel_fault *fault)
{
    double deadline = clock_now() + self->star->timeout;
    struct pollfd watched[1 + LOBBY_SIZE];

    while (self->missing > 0) {
        int seats = self->next_seat < LOBBY_SIZE ? (int)self->next_seat : LOBBY_SIZE;

        if (clock_now() >= deadline)
            return report_missing(self, fault);
        watched[0] = (struct pollfd){.fd = self->listener, .events = POLLIN};
        for (int i = 0; i < seats; i++)
            watched[1 + i] = (struct pollfd){.fd = self->callers[i].socket, .events = POLLIN};
        if (poll(watched, 1 + (nfds_t)seats, clock_milliseconds_until(deadline)) < 0 &&
            errno != EINTR)
            return fail_errno(fault, "rank 0 cannot wait for the other ranks");

        for (int i = 0; i < seats; i++) {
            if (watched[1 + i].revents != 0)
                hear(self, &self->callers[i]);
        }
        if (watched[0].revents != 0 && let_in(self, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status admit_ranks(rendezvous *self, const launch *launch, roundel_fault *fault)
{
    lobby lobby = {.star = self, .listener = -1, .missing = self->size - 1};

    for (int i = 0; i < LOBBY_SIZE; i++)
        lobby.callers[i].socket = -1;

    roundel_status status = open_listener(&lobby, launch, fault);
    if (status == ROUNDEL_OK)
        status = wait_for_all(&lobby, fault);

    /* Before anyone goes on, lest a quick rank's next group find this listener. */
    descriptor_close(&lobby.listener);
    for (int i = 0; i < LOBBY_SIZE; i++)
        descriptor_close(&lobby.callers[i].socket);

    /* A rank that has gone meanwhile is found by the first exchange. */
    for (int rank = 1; rank < self->size; rank++) {
        if (self->sockets[rank] >= 0)
            send_verdict(self->sockets[rank], status, fault, 0);
    }
    return status;
}
