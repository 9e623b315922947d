/* The other ranks' side of admission. Ranks start in any order, so it keeps trying. */
#include <poll.h>

#include "admission.h"
#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"

enum {
    FIRST_PAUSE_MILLISECONDS = 1,
    LONGEST_PAUSE_MILLISECONDS = 250,
    /* An address that swallows packets must leave time for the host's others. */
    DIAL_SECONDS = 5,
    /* Rank 0's own deadline comes first, since it can say who is missing. */
    GRACE_SECONDS = 2
};

static handshake_result shake_hands(const rendezvous *self, int socket, handshake *handshake)
{
    double deadline = clock_now() + MIN(self->timeout, DIAL_SECONDS);
    handshake_result result = HANDSHAKE_PENDING;

    if (socket < 0 || !wait_for_socket(socket, POLLOUT, deadline) || !endpoint_is_connected(socket))
        return HANDSHAKE_BROKEN;
    if (!may_be_a_rank(socket))
        return HANDSHAKE_NOT_ROUNDEL;
    if (!handshake_begin(handshake, socket, CALLER, &self->secret.key, 0,
                         (claims){self->rank, self->size}))
        return HANDSHAKE_BROKEN;

    deadline = clock_now() + MIN(self->timeout, HANDSHAKE_SECONDS);
    while (result == HANDSHAKE_PENDING)
        result = wait_for_socket(socket, POLLIN, deadline) ? handshake_advance(handshake, socket)
                                                           : HANDSHAKE_BROKEN;
    return result;
}

/* False, with errno, if there is no verdict yet. Another program may still give up the port. */
static bool knock(rendezvous *self, const endpoint *point, roundel_fault *verdict)
{
    endpoint_text place = endpoint_describe(point);
    handshake handshake;
    int socket = endpoint_dial(point);
    handshake_result result = shake_hands(self, socket, &handshake);

    if (result == HANDSHAKE_PROVEN &&
        receive_verdict(socket, verdict, clock_now() + self->timeout)) {
        self->sockets[0] = socket;
        return true;
    }
    descriptor_close(&socket);
    if (result == HANDSHAKE_NOT_ROUNDEL)
        errno = EPROTO;
    else if (result == HANDSHAKE_OTHER_VERSION)
        fault_set(verdict, ROUNDEL_ERROR_PROTOCOL,
                  "rank %d speaks protocol version %d, but rank 0 at %s speaks version %d; install "
                  "the same Roundel on every host",
                  self->rank, PROTOCOL_VERSION, place.string, handshake.greeting.version);
    else if (result == HANDSHAKE_OTHER_KEY)
        fault_set(verdict, ROUNDEL_ERROR_INVALID,
                  "rank %d has its secret from %s, and the process at %s has another; give every "
                  "rank the same ROUNDEL_SECRET or key file, and check that no other job uses this "
                  "MASTER_PORT",
                  self->rank, self->secret.source.string, place.string);
    return result == HANDSHAKE_OTHER_VERSION || result == HANDSHAKE_OTHER_KEY;
}

/* False, with `fault` saying why, if no address gave a verdict. Otherwise `fault` is the verdict.
 */
static bool try_each_address(rendezvous *self, const launch *launch, roundel_fault *fault)
{
    meeting_points points;

    /* A name may come to exist only once rank 0's container has started. */
    if (find_meeting_points(&points, launch, fault) != ROUNDEL_OK)
        return false;
    for (int i = 0; i < points.count; i++) {
        if (knock(self, &points.items[i], fault))
            return true;

        int code = errno;
        endpoint_text place = endpoint_describe(&points.items[i]);
        errno = code;
        fault_set_from_errno(fault, "%s", place.string);
    }
    return false;
}

roundel_status seek_admission(rendezvous *self, const launch *launch, roundel_fault *fault)
{
    double deadline = clock_now() + self->timeout;
    int pause = FIRST_PAUSE_MILLISECONDS;

    while (!try_each_address(self, launch, fault)) {
        if (clock_now() >= deadline)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                        "rank %d did not reach rank 0 within %g s (ROUNDEL_START_TIMEOUT): %s",
                        self->rank, self->timeout, fault->message);
        poll(NULL, 0, pause);
        pause = MIN(pause + pause / 2 + 1, LONGEST_PAUSE_MILLISECONDS);
    }
    if (fault->status == ROUNDEL_OK &&
        !receive_verdict(self->sockets[0], fault, clock_now() + self->timeout + GRACE_SECONDS))
        return rendezvous_lose(self, 0, fault);
    return fault->status;
}
