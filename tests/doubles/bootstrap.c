/* Connects a communicator's ranks: each calls those below it, once for each channel. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "communicator.h"

#define ID_PREFIX "nccl-double-"

enum {
    NO_SOCKET = -1,
    REDIAL_MICROSECONDS = 1000
};

typedef struct hello {
    int rank;
    int size;
    int process;
    int device;
    unsigned host;
    channel channel;
} hello;

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    unsigned long long bits;

    REQUIRE(getrandom(&bits, sizeof bits, 0) == sizeof bits, "cannot draw an id");
    /* The end is not zero, so that an id that was passed on as a string is caught. */
    memset(uniqueId, POISON, sizeof *uniqueId);
    (void)snprintf(uniqueId->internal, sizeof uniqueId->internal, ID_PREFIX "%016llx", bits);
    return ncclSuccess;
}

static struct sockaddr_un address_of(ncclComm_t self, int rank)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.40s-%d", self->id.internal,
                   rank);
    return address;
}

static int new_socket(void)
{
    int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    REQUIRE(made >= 0, "cannot make a socket: %s", strerror(errno));
    return made;
}

static bool await_input(ncclComm_t self, int socket)
{
    struct pollfd watched = {.fd = socket, .events = POLLIN};

    while (!self->aborted) {
        if (poll(&watched, 1, ABORT_POLL_MILLISECONDS) > 0)
            return true;
    }
    return false;
}

/* As in NCCL, ranks whose NCCL_HOSTID differs count as being on different machines. */
static unsigned host_hash(void)
{
    unsigned hash = 0;

    for (const char *at = getenv("NCCL_HOSTID"); at != NULL && *at != '\0'; at++)
        hash = 31 * hash + (unsigned char)*at;
    return hash;
}

static bool send_hello(ncclComm_t self, int socket, channel channel)
{
    hello ours = {self->rank, self->size, getpid(), self->device, host_hash(), channel};

    return send(socket, &ours, sizeof ours, MSG_NOSIGNAL) == sizeof ours;
}

static bool receive_hello(ncclComm_t self, int socket, hello *theirs)
{
    if (!await_input(self, socket) ||
        recv(socket, theirs, sizeof *theirs, MSG_WAITALL) != sizeof *theirs)
        return false;

    REQUIRE(theirs->size == self->size, "rank %d came for %d ranks, and rank %d for %d",
            theirs->rank, theirs->size, self->rank, self->size);
    self->peers[theirs->rank].process = theirs->process;
    self->peers[theirs->rank].device = theirs->device;
    self->peers[theirs->rank].host = theirs->host;
    self->peers[theirs->rank].sockets[theirs->channel] = socket;
    return true;
}

static bool dial(ncclComm_t self, int rank, channel channel)
{
    struct sockaddr_un address = address_of(self, rank);
    int socket = self->peers[rank].sockets[channel] = new_socket();

    while (connect(socket, (struct sockaddr *)&address, sizeof address) != 0) {
        if (self->aborted)
            return false;
        usleep(REDIAL_MICROSECONDS);
    }
    return send_hello(self, socket, channel);
}

static bool answer(ncclComm_t self, int listener)
{
    hello theirs;

    if (!await_input(self, listener))
        return false;

    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    REQUIRE(socket >= 0, "cannot accept a rank: %s", strerror(errno));
    if (receive_hello(self, socket, &theirs))
        return send_hello(self, socket, theirs.channel);
    close(socket);
    return false;
}

static bool connect_all(ncclComm_t self, int listener)
{
    int below = self->rank * CHANNELS;
    bool is_ok = true;
    hello theirs;

    for (int i = 0; is_ok && i < below; i++)
        is_ok = dial(self, i / CHANNELS, (channel)(i % CHANNELS));
    for (int i = below + CHANNELS; is_ok && i < self->size * CHANNELS; i++)
        is_ok = answer(self, listener);
    for (int i = 0; is_ok && i < below; i++)
        is_ok = receive_hello(self, self->peers[i / CHANNELS].sockets[i % CHANNELS], &theirs);
    return is_ok;
}

static bool share_a_device(ncclComm_t self)
{
    for (const peer *one = self->peers; one < self->peers + self->size; one++) {
        for (const peer *other = self->peers; other < one; other++) {
            if (one->device == other->device && one->host == other->host)
                return true;
        }
    }
    return false;
}

void *bootstrap(void *communicator)
{
    ncclComm_t self = communicator;
    struct sockaddr_un address = address_of(self, self->rank);
    int listener = new_socket();

    REQUIRE(strncmp(self->id.internal, ID_PREFIX, strlen(ID_PREFIX)) == 0 &&
                self->id.internal[sizeof self->id - 1] == POISON,
            "the id did not come whole from ncclGetUniqueId");
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, SOMAXCONN) == 0,
            "rank %d came twice with one id", self->rank);
    for (int rank = 0; rank < self->size; rank++)
        self->peers[rank] =
            (peer){getpid(), self->device, host_hash(), {NO_SOCKET, NO_SOCKET, NO_SOCKET}};

    if (!connect_all(self, listener))
        latch(self, ncclRemoteError, "a rank was lost while the communicator formed");
    else if (share_a_device(self))
        latch(self, ncclInvalidUsage, "Duplicate GPU detected");
    close(listener);

    pthread_mutex_lock(&communicators_lock);
    self->linked = true;
    pthread_mutex_unlock(&communicators_lock);
    self->formed = true;
    return NULL;
}

static void for_each_socket(ncclComm_t self, int (*act)(int))
{
    for (int i = 0; self->linked && i < self->size * CHANNELS; i++) {
        int socket = self->peers[i / CHANNELS].sockets[i % CHANNELS];

        if (socket != NO_SOCKET)
            act(socket);
    }
}

void close_links(ncclComm_t self)
{
    pthread_mutex_lock(&communicators_lock);
    for_each_socket(self, close);
    self->linked = false;
    pthread_mutex_unlock(&communicators_lock);
}

static int cut(int socket)
{
    return shutdown(socket, SHUT_RDWR);
}

void double_cut_links(void)
{
    pthread_mutex_lock(&communicators_lock);
    for (ncclComm_t each = handle_newest(HANDLE_COMMUNICATOR); each != NULL;
         each = (ncclComm_t)each->handle.older)
        for_each_socket(each, cut);
    pthread_mutex_unlock(&communicators_lock);
}
