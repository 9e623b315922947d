#include "connect.h"

#include <errno.h>
#include <math.h>
#include <poll.h>

#include "clock.h"
#include "dialer.h"
#include "macros.h"

enum {
    FIRST_PAUSE_MILLISECONDS = 1,
    LONGEST_PAUSE_MILLISECONDS = 250,
    LONGEST_DIAL_SECONDS = 5,
    /* Rank 0 may simply be slower to start. */
    FIRST_REMINDER_SECONDS = 10
};

/* An address that swallows packets must leave time for the host's others. */
static const double first_dial_seconds = 0.5;

typedef struct connector {
    star *star;
    locator *locator;
    double timeout;
    double began;
    double dial_seconds;
    /* Since when every attempt has met a process that cannot be this job's rank 0. */
    double wrong_peer_since;
} connector;

typedef enum reply {
    NO_REPLY,
    FROM_WRONG_PEER,
    FROM_RANK_0
} reply;

static rank_label own_label(const star *star)
{
    return star->rank == RANK_OF_SERVER ? (rank_label){"this server"}
                                        : star_label(star, star->rank);
}

/* Without a reply, errno says why: ETIME if a process has the port, and is silent. Another program
 * may still give up the port. */
static reply try_endpoint(const connector *self, const endpoint *point, roundel_fault *response)
{
    star *star = self->star;
    const secret *secret = &self->locator->secret;
    endpoint_text place = endpoint_describe(point);
    handshake_result result = HANDSHAKE_BROKEN;
    claims own = {star->rank, star->size, {(int64_t)((clock_now() - self->began) * 1e3)}};
    dialer dialer;

    if (dialer_start(&dialer, point, &secret->key, 0, own))
        result = dialer_finish(&dialer, MIN(self->timeout, self->dial_seconds),
                               MIN(self->timeout, HANDSHAKE_SECONDS));
    if (result == HANDSHAKE_PROVEN) {
        star_attach(star, 0, net_stream_take(&dialer.stream));
        if (star_receive(star, 0, response, NULL, 0))
            return FROM_RANK_0;
        if (errno == ENOMEM || errno == EBADMSG) {
            (void)star_report_loss(star, 0, response);
            return FROM_RANK_0;
        }
        message_stream_close(&star->streams[0]);
    }
    net_stream_close(&dialer.stream);
    if (result == HANDSHAKE_BROKEN && dialer.is_connected && errno == ETIMEDOUT)
        errno = ETIME;
    else if (result == HANDSHAKE_NOT_ROUNDEL)
        errno = EPROTO;
    else if (result == HANDSHAKE_OTHER_VERSION)
        fault_set(response, ROUNDEL_ERROR_PROTOCOL,
                  "%s speaks protocol version %d, but rank 0 at %s speaks version %d; install "
                  "the same Roundel on every host",
                  own_label(star).string, PROTOCOL_VERSION, place.string,
                  dialer.handshake.greeting.version);
    else if (result == HANDSHAKE_OTHER_KEY)
        fault_set(response, ROUNDEL_ERROR_INVALID,
                  "%s has its secret from %s, and the process at %s has another; give every "
                  "rank the same ROUNDEL_SECRET or key file, and check that no other job uses this "
                  "MASTER_PORT",
                  own_label(star).string, secret->source.string, place.string);
    return result == HANDSHAKE_OTHER_VERSION || result == HANDSHAKE_OTHER_KEY ? FROM_WRONG_PEER
                                                                              : NO_REPLY;
}

/* `fault` gets rank 0's decision, or what was wrong with the peer, or why nobody answered. */
static reply try_each_address(const connector *self, const candidates *to, roundel_fault *fault)
{
    reply best = NO_REPLY;
    roundel_fault silence;
    text reasons = TEXT_IN(silence.message);

    for (const endpoint *host = to->hosts.items; host < to->hosts.items + to->hosts.count; host++) {
        for (int port = to->ports.first; port <= to->ports.last; port++) {
            endpoint point = port != 0 ? endpoint_at_port(*host, port) : *host;
            reply heard = try_endpoint(self, &point, fault);
            int code = errno;

            if (heard == FROM_RANK_0)
                return heard;
            best = MAX(best, heard);
            if (heard == NO_REPLY && port == to->ports.first) {
                text_add(&reasons, "%s%s", reasons.length > 0 ? "; " : "",
                         endpoint_describe(&point).string);
                if (code == ETIME)
                    text_add(&reasons, ": the process there does not answer, and may be frozen");
                else
                    text_add_errno(&reasons, code);
            }
            if (clock_now() >= self->began + self->timeout)
                break;
        }
    }
    if (best == NO_REPLY && reasons.length > 0)
        fault_set(fault, ROUNDEL_ERROR_SYSTEM, "%s", silence.message);
    return best;
}

/* True once the matter is settled, for better or worse, as `fault` says. */
static bool attempt(connector *self, roundel_fault *fault)
{
    candidates to;

    if (locator_find(self->locator, &to, fault) != ROUNDEL_OK)
        return true;

    double start = clock_now();
    reply heard = try_each_address(self, &to, fault);
    double now = clock_now();
    if (now - start >= self->dial_seconds)
        self->dial_seconds = MIN(2 * self->dial_seconds, LONGEST_DIAL_SECONDS);
    self->wrong_peer_since = heard == FROM_WRONG_PEER ? MIN(self->wrong_peer_since, now) : INFINITY;
    return heard == FROM_RANK_0 || now - self->wrong_peer_since >= to.wrong_key_seconds;
}

static roundel_status await_place(star *star, roundel_fault *fault)
{
    star_place place;

    if (!star_receive(star, 0, fault, &place, sizeof place))
        return star_report_loss(star, 0, fault);
    if (fault->status == ROUNDEL_OK && !star_take_place(star, place))
        return fail_no_memory(fault);
    return fault->status;
}

roundel_status connect_to_rank_0(star *star, locator *locator, roundel_fault *fault)
{
    double timeout = locator->options->start_timeout;
    connector self = {star, locator, timeout, clock_now(), first_dial_seconds, INFINITY};
    double reminder_seconds = FIRST_REMINDER_SECONDS;
    double reminder = clock_now() + reminder_seconds;
    int pause = FIRST_PAUSE_MILLISECONDS;

    while (!attempt(&self, fault)) {
        if (launch_check_other_ranks(locator->launch, fault) != ROUNDEL_OK)
            return fault->status;
        if (clock_now() >= self.began + timeout)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                        "%s did not reach rank 0 within %g s (ROUNDEL_START_TIMEOUT): %s",
                        own_label(star).string, timeout, fault->message);
        if (clock_now() >= reminder) {
            log_line(locator->options, LOG_WARNING, "%s is still looking for rank 0: %s",
                     own_label(star).string, fault->message);
            reminder_seconds *= 3;
            reminder = clock_now() + reminder_seconds;
        }
        poll(NULL, 0, pause);
        pause = MIN(pause + pause / 2 + 1, LONGEST_PAUSE_MILLISECONDS);
    }
    return fault->status == ROUNDEL_OK ? await_place(star, fault) : fault->status;
}
