/* The other ranks' side of admission. Ranks start in any order, so it keeps trying. */
#include <math.h>
#include <poll.h>

#include "admission.h"
#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"

enum {
    FIRST_PAUSE_MILLISECONDS = 1,
    LONGEST_PAUSE_MILLISECONDS = 250,
    LONGEST_DIAL_SECONDS = 5,
    /* Rank 0's own deadline comes first, since it can say who is missing. */
    GRACE_SECONDS = 2,
    /* Rank 0 may simply be slower to start. */
    REMINDER_SECONDS = 30
};

/* An address that swallows packets must leave time for the host's others. */
static const double first_dial_seconds = 0.5;

typedef struct seeker {
    rendezvous *star;
    double deadline;
    double dial_seconds;
    /* Since when every attempt has met a process that cannot be this job's rank 0. */
    double stranger_since;
} seeker;

typedef enum answer {
    NO_ANSWER,
    FROM_A_STRANGER,
    FROM_RANK_0
} answer;

static handshake_result shake_hands(const seeker *self, int socket, handshake *handshake)
{
    const rendezvous *star = self->star;
    double deadline = clock_now() + MIN(star->timeout, self->dial_seconds);
    handshake_result result = HANDSHAKE_PENDING;

    if (socket < 0 || !wait_for_socket(socket, POLLOUT, deadline) || !endpoint_is_connected(socket))
        return HANDSHAKE_BROKEN;
    if (!may_be_a_rank(socket))
        return HANDSHAKE_NOT_ROUNDEL;
    if (!handshake_begin(handshake, socket, CALLER, &star->venue.secret.key, 0,
                         (claims){star->rank, star->size}))
        return HANDSHAKE_BROKEN;

    deadline = clock_now() + MIN(star->timeout, HANDSHAKE_SECONDS);
    while (result == HANDSHAKE_PENDING)
        result = wait_for_socket(socket, POLLIN, deadline) ? handshake_advance(handshake, socket)
                                                           : HANDSHAKE_BROKEN;
    return result;
}

/* Without an answer, errno says why. Another program may still give up the port. */
static answer knock(const seeker *self, const endpoint *point, roundel_fault *response)
{
    rendezvous *star = self->star;
    endpoint_text place = endpoint_describe(point);
    handshake handshake;
    int socket = endpoint_dial(point);
    handshake_result result = shake_hands(self, socket, &handshake);

    if (result == HANDSHAKE_PROVEN &&
        receive_response(socket, response, clock_now() + star->timeout)) {
        star->sockets[0] = socket;
        return FROM_RANK_0;
    }
    descriptor_close(&socket);
    if (result == HANDSHAKE_NOT_ROUNDEL)
        errno = EPROTO;
    else if (result == HANDSHAKE_OTHER_VERSION)
        fault_set(response, ROUNDEL_ERROR_PROTOCOL,
                  "rank %d speaks protocol version %d, but rank 0 at %s speaks version %d; install "
                  "the same Roundel on every host",
                  star->rank, PROTOCOL_VERSION, place.string, handshake.greeting.version);
    else if (result == HANDSHAKE_OTHER_KEY)
        fault_set(response, ROUNDEL_ERROR_INVALID,
                  "rank %d has its secret from %s, and the process at %s has another; give every "
                  "rank the same ROUNDEL_SECRET or key file, and check that no other job uses this "
                  "MASTER_PORT",
                  star->rank, star->venue.secret.source.string, place.string);
    return result == HANDSHAKE_OTHER_VERSION || result == HANDSHAKE_OTHER_KEY ? FROM_A_STRANGER
                                                                              : NO_ANSWER;
}

/* `fault` gets rank 0's response, or what was wrong with a stranger, or why nobody answered. */
static answer try_each_address(const seeker *self, const directions *to, roundel_fault *fault)
{
    answer best = NO_ANSWER;
    roundel_fault silence;
    text reasons = TEXT_IN(silence.message);

    for (const endpoint *host = to->hosts.items; host < to->hosts.items + to->hosts.count; host++) {
        for (int port = to->ports.first; port <= to->ports.last; port++) {
            endpoint point = port != 0 ? endpoint_at_port(*host, port) : *host;
            answer heard = knock(self, &point, fault);
            int code = errno;

            if (heard == FROM_RANK_0)
                return heard;
            best = MAX(best, heard);
            if (heard == NO_ANSWER && port == to->ports.first) {
                text_add(&reasons, "%s%s", reasons.length > 0 ? "; " : "",
                         endpoint_describe(&point).string);
                text_add_errno(&reasons, code);
            }
            if (clock_now() >= self->deadline)
                break;
        }
    }
    if (best == NO_ANSWER && reasons.length > 0)
        fault_set(fault, ROUNDEL_ERROR_SYSTEM, "%s", silence.message);
    return best;
}

/* True once the matter is settled, for better or worse, as `fault` says. */
static bool attempt(seeker *self, roundel_fault *fault)
{
    directions to;

    if (venue_find(&self->star->venue, &to, fault) != ROUNDEL_OK)
        return true;

    double start = clock_now();
    answer heard = try_each_address(self, &to, fault);
    double now = clock_now();
    if (now - start >= self->dial_seconds)
        self->dial_seconds = MIN(2 * self->dial_seconds, LONGEST_DIAL_SECONDS);
    self->stranger_since = heard == FROM_A_STRANGER ? MIN(self->stranger_since, now) : INFINITY;
    return heard == FROM_RANK_0 || now - self->stranger_since >= to.benefit_of_doubt;
}

roundel_status seek_admission(rendezvous *self, roundel_fault *fault)
{
    seeker seeker = {self, clock_now() + self->timeout, first_dial_seconds, INFINITY};
    double reminder = clock_now() + REMINDER_SECONDS;
    int pause = FIRST_PAUSE_MILLISECONDS;

    while (!attempt(&seeker, fault)) {
        if (clock_now() >= seeker.deadline)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                        "rank %d did not reach rank 0 within %g s (ROUNDEL_START_TIMEOUT): %s",
                        self->rank, self->timeout, fault->message);
        if (clock_now() >= reminder) {
            log_line(self->venue.options, LOG_WARNING, "rank %d is still looking for rank 0: %s",
                     self->rank, fault->message);
            reminder = INFINITY;
        }
        poll(NULL, 0, pause);
        pause = MIN(pause + pause / 2 + 1, LONGEST_PAUSE_MILLISECONDS);
    }
    if (fault->status == ROUNDEL_OK &&
        !receive_response(self->sockets[0], fault, clock_now() + self->timeout + GRACE_SECONDS))
        return rendezvous_lose(self, 0, fault);
    return fault->status;
}
