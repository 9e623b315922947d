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
    LOBBY_SIZE = 256,
    /* Long enough for an ordinary start, and short enough that nobody wonders what is going on. */
    REMINDER_SECONDS = 20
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
    /* The listener, the callers, and then the ranks that have been let in. */
    struct pollfd *watched;
    /* MASTER_ADDR is a name that stands for a loopback address here. */
    bool hidden;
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
        self->hidden = is_misleading(point, launch);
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
            send_verdict(from->socket, ROUNDEL_OK, NULL, 0);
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

static void list_missing(const lobby *self, text *out)
{
    ARRAY(rank_run) missing = {0};
    bool listed = true;

    for (int rank = 1; rank < self->star->size && listed; rank++)
        listed = self->star->sockets[rank] >= 0 || array_push(&missing, (rank_run){rank, 1});
    roster_describe(NULL, out, missing.items, missing.count);
    free(missing.items);
    text_add(out, " of %d", self->star->size);
}

static void add_hints(const lobby *self, text *out)
{
    if (self->refusal.status != ROUNDEL_OK)
        text_add(out, "; a process was turned away because %s", self->refusal.message);
    if (self->hidden)
        text_add(out, "; on rank 0's host MASTER_ADDR stands for a loopback address, so if ranks "
                      "run on other hosts, give an IP address");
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
    log_line(self->star->options, LOG_WARNING, "still waiting for %s", note.message);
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
        if (attend(self, reminder < deadline ? reminder : deadline, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status admit_ranks(rendezvous *self, const launch *launch, roundel_fault *fault)
{
    lobby lobby = {.star = self, .listener = -1, .missing = self->size - 1};

    for (int i = 0; i < LOBBY_SIZE; i++)
        lobby.callers[i].socket = -1;

    lobby.watched = calloc((size_t)self->size + LOBBY_SIZE, sizeof *lobby.watched);
    roundel_status status =
        lobby.watched != NULL ? open_listener(&lobby, launch, fault) : fail_no_memory(fault);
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
            send_verdict(self->sockets[rank], status, fault, 0);
    }
    return status;
}
