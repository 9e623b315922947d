#include "accept.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>

#include "acceptor.h"
#include "array.h"
#include "clock.h"
#include "leftovers.h"
#include "macros.h"

enum {
    /* Long enough for an ordinary start, and short enough that nobody wonders what is going on. */
    FIRST_REMINDER_SECONDS = 10
};

typedef struct admission {
    star *star;
    const locator *locator;
    acceptor *acceptor;
    int missing;
    /* By rank: when it began to wait, if it may be left over from an earlier job, or INFINITY. */
    double *suspect_since;
    int suspects;
    double leftovers_began_by;
    /* The acceptor, and then the ranks that have been admitted. */
    struct pollfd *watched;
    /* Why a process was last turned away. Its status is ROUNDEL_OK if none was. */
    roundel_fault refusal;
} admission;

static int count_ranks(const star *star)
{
    return star->size - star->servers;
}

/* Servers are alike, so each takes the first number that is free. */
static roundel_status place_server(const star *star, int *member, roundel_fault *why)
{
    for (*member = count_ranks(star); *member < star->size; ++*member) {
        if (!star_has(star, *member))
            return ROUNDEL_OK;
    }
    return fail(why, ROUNDEL_ERROR_INVALID,
                "a server has come, but the job has all that rank 0 waits for, which is %d "
                "(ROUNDEL_SERVERS)",
                star->servers);
}

static roundel_status check_claims(const star *star, claims claimed, roundel_fault *why)
{
    if (claimed.detail != count_ranks(star) || claimed.rank < 1 || claimed.rank >= claimed.detail)
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "rank %d was told that the job has %d ranks, but rank 0 was told %d; check "
                    "WORLD_SIZE, and that no other job uses this MASTER_PORT",
                    claimed.rank, claimed.detail, count_ranks(star));
    if (star_has(star, claimed.rank))
        return fail(why, ROUNDEL_ERROR_INVALID,
                    "two processes were told that they are rank %d; check RANK, and that no other "
                    "job uses this MASTER_PORT",
                    claimed.rank);
    return ROUNDEL_OK;
}

static void dismiss_if_older(admission *self, claims claimed, double since)
{
    star *star = self->star;
    int rank = claimed.rank;
    roundel_fault why;

    if (claimed.detail != count_ranks(star) || rank < 1 || rank >= claimed.detail ||
        isinf(self->suspect_since[rank]) || self->suspect_since[rank] >= since)
        return;
    fault_set(&why, ROUNDEL_ERROR_INVALID,
              "a newer process has come as rank %d, so this one is left over from an earlier job "
              "with the same MASTER_PORT",
              rank);
    (void)star_send(star, &star->streams[rank], why.status, &why, (blob){0});
    message_stream_close(&star->streams[rank]);
    self->suspect_since[rank] = INFINITY;
    self->suspects--;
    self->missing++;
}

static void admit(admission *self, incoming *caller)
{
    claims claimed = incoming_claims(caller);
    double since = clock_now() - (double)claimed.extra[0] * 1e-3;

    if (!incoming_answer(caller, (claims){.detail = self->star->size}))
        return;
    dismiss_if_older(self, claimed, since);

    bool is_server = claimed.rank == RANK_OF_SERVER;
    roundel_status status = is_server ? place_server(self->star, &claimed.rank, &self->refusal)
                                      : check_claims(self->star, claimed, &self->refusal);
    message_stream stream = message_stream_over(net_stream_take(&caller->stream));
    if (star_send(self->star, &stream, status, &self->refusal, (blob){0}) && status == ROUNDEL_OK) {
        star_attach(self->star, claimed.rank, net_stream_take(&stream.stream));
        self->missing--;
        if (!is_server && since < self->leftovers_began_by) {
            self->suspect_since[claimed.rank] = since;
            self->suspects++;
        }
    }
    message_stream_close(&stream);
}

static void on_incoming(void *user, incoming *caller)
{
    admission *self = user;
    endpoint place;

    if (caller->result == HANDSHAKE_PROVEN)
        admit(self, caller);
    else if (caller->result == HANDSHAKE_OTHER_VERSION)
        fault_set(&self->refusal, ROUNDEL_ERROR_PROTOCOL,
                  "it speaks protocol version %d, but rank 0 speaks version %d; install the same "
                  "Roundel on every host",
                  caller->handshake.greeting.version, PROTOCOL_VERSION);
    else if (caller->result == HANDSHAKE_OTHER_KEY)
        fault_set(&self->refusal, ROUNDEL_ERROR_INVALID,
                  "it called from %s without rank 0's secret, which is from %s",
                  endpoint_of_peer(caller->stream.socket, &place) ? endpoint_host(&place).string
                                                                  : "somewhere",
                  self->locator->secret.source.string);
}

static void list_missing(const admission *self, text *out)
{
    ARRAY(rank_run) missing = {0};
    int servers = 0;
    bool listed = true;

    for (int member = count_ranks(self->star); member < self->star->size; member++)
        servers += !star_has(self->star, member);
    for (int rank = 1; rank < count_ranks(self->star) && listed; rank++)
        listed = star_has(self->star, rank) || array_push(&missing, (rank_run){rank, 1});
    topology_describe_ranks(NULL, out, missing.items, missing.count);
    free(missing.items);
    if (missing.count > 0)
        text_add(out, " of %d%s", count_ranks(self->star), servers > 0 ? " and " : "");
    if (servers > 0)
        text_add(out, "%d of %d servers (ROUNDEL_SERVERS)", servers, self->star->servers);
}

static void add_hints(const admission *self, text *out)
{
    if (self->refusal.status != ROUNDEL_OK)
        text_add(out, "; a process was turned away because %s", self->refusal.message);
    if (self->locator->address_warning.status != ROUNDEL_OK)
        text_add(out, "; %s", self->locator->address_warning.message);
}

static roundel_status report_missing(const admission *self, roundel_fault *fault)
{
    text out = TEXT_IN(fault->message);

    list_missing(self, &out);
    text_add(&out, " did not join within %g s (ROUNDEL_START_TIMEOUT)",
             self->locator->options->start_timeout);
    add_hints(self, &out);
    return fault->status = ROUNDEL_ERROR_TIMEOUT;
}

static void remind(const admission *self)
{
    roundel_fault note;
    text out = TEXT_IN(note.message);

    list_missing(self, &out);
    add_hints(self, &out);
    log_line(self->locator->options, LOG_WARNING, "still waiting for %s", note.message);
}

static roundel_status poll_once(admission *self, double until, roundel_fault *fault)
{
    star *star = self->star;
    nfds_t count = 0;

    /* poll() refuses more entries than the process may have descriptors, even unused ones. */
    self->watched[count++] = (struct pollfd){acceptor_descriptor(self->acceptor), POLLIN, 0};
    for (int rank = 1; rank < star->size; rank++) {
        if (star_has(star, rank))
            self->watched[count++] = (struct pollfd){star->streams[rank].stream.socket, POLLIN, 0};
    }
    if (poll(self->watched, count, clock_milliseconds_until(until)) < 0 && errno != EINTR)
        return fail_errno(fault, "rank 0 cannot wait for the other ranks");

    /* A rank that has been admitted has nothing to say, so news from it is that it has gone. For a
     * server, another will do. */
    const struct pollfd *next = self->watched + 1;
    errno = ECONNRESET;
    for (int rank = 1; rank < star->size; rank++) {
        if (!star_has(star, rank) || (next++)->revents == 0)
            continue;
        if (rank < count_ranks(star))
            return star_report_loss(star, rank, fault);
        message_stream_close(&star->streams[rank]);
        self->missing++;
        errno = ECONNRESET;
    }
    acceptor_set_expected(self->acceptor, self->missing);
    return acceptor_serve(self->acceptor) ? ROUNDEL_OK
                                          : fail_errno(fault, "rank 0 cannot accept ranks");
}

static roundel_status wait_for_all(admission *self, roundel_fault *fault)
{
    double deadline = clock_now() + self->locator->options->start_timeout;
    double reminder_seconds = FIRST_REMINDER_SECONDS;
    double reminder = clock_now() + reminder_seconds;
    double trusts_from = MIN(clock_now() + LEFTOVER_WAIT_SECONDS, deadline);

    while (self->missing > 0 || (self->suspects > 0 && clock_now() < trusts_from)) {
        if (self->missing > 0 && clock_now() >= deadline)
            return report_missing(self, fault);
        if (clock_now() >= reminder) {
            remind(self);
            reminder_seconds *= 3;
            reminder = clock_now() + reminder_seconds;
        }

        double next_heartbeat = star_send_heartbeats(self->star);
        (void)acceptor_expire(self->acceptor);
        if (poll_once(self, MIN(next_heartbeat, deadline), fault) != ROUNDEL_OK ||
            launch_check_other_ranks(self->locator->launch, fault) != ROUNDEL_OK)
            return fault->status;
    }
    for (int rank = 1; rank < self->star->size && self->suspects > 0; rank++) {
        if (!isinf(self->suspect_since[rank]))
            log_line(self->locator->options, LOG_INFO,
                     "rank %d began to wait before rank 0 was started, and no newer one has come",
                     rank);
    }
    return ROUNDEL_OK;
}

static roundel_status start_listening(admission *self, locator *locator, roundel_fault *fault)
{
    listeners opened;

    self->watched = calloc((size_t)self->star->size, sizeof *self->watched);
    self->suspect_since = calloc((size_t)self->star->size, sizeof(double));
    if (self->watched == NULL || self->suspect_since == NULL)
        return fail_no_memory(fault);
    for (int rank = 0; rank < self->star->size; rank++)
        self->suspect_since[rank] = INFINITY;
    self->leftovers_began_by = clock_now() - leftovers_have_waited();
    self->acceptor = acceptor_new(
        &(acceptor_config){.key = &locator->secret.key, .on_incoming = on_incoming, .user = self});
    if (self->acceptor == NULL)
        return fail_errno(fault, "rank 0 cannot accept ranks");

    roundel_status status = locator_listen(locator, &opened, fault);
    while (status == ROUNDEL_OK && opened.count > 0) {
        if (!acceptor_listen(self->acceptor, opened.sockets[--opened.count]))
            status = fail_errno(fault, "rank 0 cannot accept ranks");
    }
    listeners_close(&opened);
    return status;
}

roundel_status accept_ranks(star *star, locator *locator, roundel_fault *fault)
{
    admission self = {.star = star, .locator = locator, .missing = star->size - 1};
    roundel_status status = start_listening(&self, locator, fault);

    if (status == ROUNDEL_OK)
        status = wait_for_all(&self, fault);

    /* This comes before anyone goes on, or a quick rank's next group could find the listener. */
    acceptor_free(self.acceptor);
    free(self.watched);
    free(self.suspect_since);

    /* A rank that has gone meanwhile is found by the first exchange. */
    for (int rank = 1; rank < star->size; rank++) {
        star_place place = {rank, star->size, star->servers};

        if (star_has(star, rank) &&
            !star_send(star, &star->streams[rank], status, fault, (blob){&place, sizeof place}) &&
            errno == ENOMEM)
            return fail_no_memory(fault);
    }
    return status;
}
