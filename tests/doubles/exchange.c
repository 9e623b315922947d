/* Moves a launch's bytes between ranks. Both ends of a transfer send a header, so neither
 * finishes before the other's stream has got there. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "communicator.h"

/* Adds the result of a socket call to `done`. False if the peer has gone. */
static bool account(ssize_t moved, size_t *done)
{
    if (moved > 0)
        *done += (size_t)moved;
    return moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR));
}

static size_t left_to_send(const transfer *self)
{
    return sizeof(header) + self->outgoing_bytes - self->sent;
}

static size_t left_to_receive(const transfer *self)
{
    return sizeof(header) + self->incoming_bytes - self->received;
}

static bool send_some(transfer *self, int socket)
{
    bool in_header = self->sent < sizeof(header);
    const char *next = in_header ? (const char *)&self->ours + self->sent
                                 : self->outgoing + (self->sent - sizeof(header));
    size_t bytes = in_header ? sizeof(header) - self->sent : left_to_send(self);

    return account(send(socket, next, bytes, MSG_DONTWAIT | MSG_NOSIGNAL), &self->sent);
}

static bool receive_some(const launch *work, transfer *self, int socket)
{
    bool in_header = self->received < sizeof(header);
    char *next = in_header ? (char *)&self->theirs + self->received
                           : self->incoming + (self->received - sizeof(header));
    size_t bytes = in_header ? sizeof(header) - self->received : left_to_receive(self);
    bool alive = account(recv(socket, next, bytes, MSG_DONTWAIT), &self->received);

    if (in_header && self->received == sizeof(header))
        check_match(work, self->rank, &self->ours, &self->theirs);
    return alive;
}

/* Goes as far as the socket allows, and notes in `watched` what it has to wait for. The transfers
 * that come later on the channel then wait too. */
static bool advance(const launch *work, transfer *self, struct pollfd *watched)
{
    int socket = work->comm->peers[self->rank].sockets[self->channel];
    bool alive = true;

    while (alive && left_to_send(self) > 0 && !(watched->events & POLLOUT)) {
        size_t before = self->sent;

        alive = send_some(self, socket);
        watched->events |= self->sent == before ? POLLOUT : 0;
    }
    while (left_to_receive(self) > 0 && !(watched->events & POLLIN)) {
        size_t before = self->received;

        alive &= receive_some(work, self, socket);
        watched->events |= self->received == before ? POLLIN : 0;
    }
    if (watched->events != 0)
        watched->fd = socket;
    return alive;
}

static void hang_until_aborted(ncclComm_t comm)
{
    if (!setting("DOUBLE_SILENT_LOSS", 0))
        latch(comm, ncclRemoteError, "the connection to a peer was closed");
    while (!comm->aborted)
        poll(NULL, 0, ABORT_POLL_MILLISECONDS);
}

static void set_exchanging(ncclComm_t comm, bool exchanging)
{
    pthread_mutex_lock(&communicators_lock);
    comm->exchanging = exchanging;
    pthread_mutex_unlock(&communicators_lock);
}

bool exchange(const launch *work, transfer *transfers, int count)
{
    ncclComm_t comm = work->comm;
    int sockets = comm->size * CHANNELS;
    struct pollfd *watched = zeroed((size_t)sockets * sizeof *watched);
    bool finished = false;

    set_exchanging(comm, true);
    while (!finished && !comm->aborted) {
        bool alive = true;

        finished = true;
        for (int i = 0; i < sockets; i++)
            watched[i] = (struct pollfd){.fd = -1};
        for (transfer *each = transfers; each < transfers + count; each++) {
            alive &= advance(work, each, &watched[each->rank * CHANNELS + (int)each->channel]);
            finished &= left_to_send(each) == 0 && left_to_receive(each) == 0;
        }

        if (!alive) {
            hang_until_aborted(comm);
        } else if (!finished && poll(watched, (nfds_t)sockets, ABORT_POLL_MILLISECONDS) == 0) {
            for (int i = 0; i < sockets; i++) {
                if (watched[i].events != 0)
                    check_for_crossing(work, i / CHANNELS);
            }
        }
    }
    free(watched);
    set_exchanging(comm, !finished);
    return finished;
}
