/* Connects every pair of a host's ranks, and gives them the shared file, in three rounds: each
 * dials the ranks below it; each accepts those above, and the lowest sends them the file; they map
 * it. */
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "descriptor.h"
#include "endpoint.h"
#include "link.h"

_Static_assert(sizeof(endpoint) <= sizeof(roundel_card), "a card holds an endpoint");

typedef struct greeting {
    unsigned char job_id[ROUNDEL_JOB_ID_BYTES];
    int32_t rank;
} greeting;

/* One byte, and a descriptor beside it. */
typedef struct envelope {
    char byte;
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} envelope;

static struct msghdr *envelope_init(envelope *self)
{
    memset(self, 0, sizeof *self);
    self->part = (struct iovec){&self->byte, 1};
    self->message.msg_iov = &self->part;
    self->message.msg_iovlen = 1;
    self->message.msg_control = self->control;
    self->message.msg_controllen = sizeof self->control;
    return &self->message;
}

static bool send_file(int socket, int file)
{
    envelope sent;
    struct msghdr *message = envelope_init(&sent);
    struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

    memcpy(sent.control, &header, sizeof header);
    memcpy(sent.control + CMSG_LEN(0), &file, sizeof file);
    return sendmsg(socket, message, MSG_NOSIGNAL) == 1;
}

static int receive_file(int socket)
{
    envelope received;
    struct msghdr *message = envelope_init(&received);
    ssize_t got = recvmsg(socket, message, MSG_CMSG_CLOEXEC);
    int file = -1;

    /* The kernel drops a descriptor for which the process has no room. */
    if (got >= 0)
        errno = got == 0 ? ECONNRESET : EMFILE;
    if (got == 1 && CMSG_FIRSTHDR(message) != NULL)
        memcpy(&file, received.control + CMSG_LEN(0), sizeof file);
    return file;
}

roundel_status shm_listen(roundel_link *link, roundel_card *card, roundel_fault *fault)
{
    endpoint place = endpoint_local("");

    link->listener = endpoint_listen(&place);
    if (link->listener < 0 || !endpoint_of_socket(link->listener, &place))
        return fail_errno(fault, "cannot listen on a local socket");
    memcpy(card->bytes, &place, sizeof place);
    return ROUNDEL_OK;
}

static roundel_status dial_lower_ranks(roundel_link *link, const roundel_card *cards,
                                       roundel_fault *fault)
{
    greeting own = {.rank = link->own->rank};

    memcpy(own.job_id, link->job_id, sizeof own.job_id);
    for (neighbour *peer = link->neighbours; peer < link->own; peer++) {
        endpoint place;

        memcpy(&place, cards[peer->rank].bytes, sizeof place);
        peer->socket = endpoint_dial(&place);
        if (peer->socket < 0 || send(peer->socket, &own, sizeof own, MSG_NOSIGNAL) != sizeof own)
            return fail_errno(fault, "cannot reach rank %d's local socket", peer->rank);
    }
    return ROUNDEL_OK;
}

/* The higher rank at the other end, or NULL for a stranger. */
static neighbour *identify(const roundel_link *link, int socket)
{
    struct ucred caller;
    socklen_t length = sizeof caller;
    greeting theirs;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &caller, &length) != 0 ||
        caller.uid != geteuid() || recv(socket, &theirs, sizeof theirs, 0) != sizeof theirs ||
        memcmp(theirs.job_id, link->job_id, sizeof theirs.job_id) != 0 ||
        theirs.rank <= link->own->rank || theirs.rank >= link->job_size ||
        link->indices[theirs.rank] < 0)
        return NULL;
    return shm_neighbour(link, theirs.rank);
}

static roundel_status accept_higher_ranks(roundel_link *link, roundel_fault *fault)
{
    int socket;

    while ((socket = endpoint_accept(link->listener)) >= 0) {
        neighbour *peer = identify(link, socket);

        if (peer != NULL && peer->socket < 0)
            peer->socket = socket;
        else
            descriptor_close(&socket);
    }
    if (!descriptor_would_block())
        return fail_errno(fault, "cannot accept on a local socket");
    descriptor_close(&link->listener);

    for (neighbour *peer = link->own + 1; peer < link->neighbours + link->count; peer++) {
        if (peer->socket < 0)
            return fail(fault, ROUNDEL_ERROR_SYSTEM, "rank %d runs as another user", peer->rank);
    }
    return ROUNDEL_OK;
}

static roundel_status share_file(roundel_link *link, roundel_fault *fault)
{
    size_t bytes = link->region_bytes * (size_t)link->count;
    struct rlimit limit;

    /* The kernel would answer with a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return fail(fault, ROUNDEL_ERROR_SYSTEM,
                    "shared memory needs %zu KiB, which is over `ulimit -f`", bytes >> 10);

    int file = shm_create_file();
    bool shared = file >= 0 && ftruncate(file, (off_t)bytes) == 0 && shm_map(link, file);

    for (int i = 1; i < link->count && shared; i++)
        shared = send_file(link->neighbours[i].socket, file);
    descriptor_close(&file);
    return shared ? ROUNDEL_OK : fail_errno(fault, "cannot create shared memory");
}

static roundel_status adopt_file(roundel_link *link, roundel_fault *fault)
{
    int file = receive_file(link->neighbours[0].socket);
    bool mapped = file >= 0 && shm_map(link, file);

    descriptor_close(&file);
    return mapped ? ROUNDEL_OK : fail_errno(fault, "cannot map shared memory");
}

static roundel_status watch_sockets(roundel_link *link, roundel_fault *fault)
{
    link->epoll = epoll_create1(EPOLL_CLOEXEC);

    bool watching = link->epoll >= 0;
    for (neighbour *peer = link->neighbours; peer < link->neighbours + link->count; peer++) {
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = peer};

        if (watching && peer != link->own)
            watching = epoll_ctl(link->epoll, EPOLL_CTL_ADD, peer->socket, &event) == 0;
    }
    return watching ? ROUNDEL_OK : fail_errno(fault, "cannot watch the local sockets");
}

roundel_status shm_connect(roundel_link *link, const roundel_card *cards, int round,
                           roundel_fault *fault)
{
    bool is_lowest = link->own == link->neighbours;

    if (round == 0)
        return dial_lower_ranks(link, cards, fault);
    if (round == 1) {
        if (accept_higher_ranks(link, fault) != ROUNDEL_OK)
            return fault->status;
        return is_lowest ? share_file(link, fault) : ROUNDEL_OK;
    }
    if (!is_lowest && adopt_file(link, fault) != ROUNDEL_OK)
        return fault->status;
    return watch_sockets(link, fault);
}
