/* A complete transport over Unix sockets, with one connection for each peer and channel.
 * Load it with ROUNDEL_TRANSPORT=/path/to/unix.so. docs/reference/transport-abi.md explains it. */
#include <roundel/transport.h>

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    /* Every call of the first round has been made before any rank begins the second. */
    ROUND_OF_CALLS,
    ROUND_OF_ANSWERS,
    ROUNDS
};

enum {
    /* About what Linux lets a socket hold. */
    WINDOW_BYTES = 192 << 10,
    EVENTS_PER_POLL = 64
};

struct roundel_link {
    int rank;
    int size;
    int channels;
    unsigned char job_id[ROUNDEL_JOB_ID_BYTES];
    int listener;
    int epoll;
    /* By peer and then by channel. -1 until connected. */
    int sockets[];
};

/* What a card holds. */
typedef struct address {
    socklen_t length;
    struct sockaddr_un name;
} address;

_Static_assert(sizeof(address) <= sizeof(roundel_card), "a card holds an address");

/* The first bytes of a connection. */
typedef struct handshake {
    unsigned char job_id[ROUNDEL_JOB_ID_BYTES];
    int rank;
    int channel;
} handshake;

static roundel_status fail(roundel_fault *fault, roundel_status status, const char *what,
                           const char *why)
{
    snprintf(fault->message, sizeof fault->message, "%s: %s", what, why);
    return fault->status = status;
}

static roundel_status fail_from_errno(roundel_fault *fault, const char *what)
{
    return fail(fault, ROUNDEL_ERROR_SYSTEM, what, strerror(errno));
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static void close_if_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static int *socket_for(roundel_link *link, int peer, int channel)
{
    return &link->sockets[peer * link->channels + channel];
}

/* Setting up */

static roundel_status unix_probe(roundel_fault *fault)
{
    int trial = new_socket();

    if (trial < 0)
        return fail_from_errno(fault, "cannot create a Unix socket");
    close(trial);
    snprintf(fault->message, sizeof fault->message, "an example over Unix sockets");
    return ROUNDEL_OK;
}

/* A Unix socket hands over its bytes as they are written, so there is nothing to flush. */
static void unix_close(roundel_link *link)
{
    for (int i = 0; i < link->size * link->channels; i++)
        close_if_open(link->sockets[i]);
    close_if_open(link->listener);
    close_if_open(link->epoll);
    free(link);
}

/* Bound to no name, a socket gets a free abstract one, which leaves no file behind. */
static bool start_listening(roundel_link *link, roundel_card *card)
{
    address own = {.length = sizeof own.name, .name.sun_family = AF_UNIX};

    link->listener = new_socket();
    if (link->listener < 0 ||
        bind(link->listener, (struct sockaddr *)&own.name, sizeof own.name.sun_family) != 0 ||
        listen(link->listener, SOMAXCONN) != 0 ||
        getsockname(link->listener, (struct sockaddr *)&own.name, &own.length) != 0)
        return false;
    memcpy(card->bytes, &own, sizeof own);
    return true;
}

static roundel_status unix_open(const roundel_link_config *config, roundel_card *card,
                                roundel_link **out, roundel_fault *fault)
{
    int count = config->size * config->channels;
    roundel_link *link = malloc(sizeof *link + (size_t)count * sizeof(int));

    if (link == NULL)
        return fail(fault, ROUNDEL_ERROR_NO_MEMORY, "cannot open a link", "out of memory");
    link->rank = config->rank;
    link->size = config->size;
    link->channels = config->channels;
    memcpy(link->job_id, config->job_id, sizeof link->job_id);
    for (int i = 0; i < count; i++)
        link->sockets[i] = -1;
    link->listener = -1;
    link->epoll = epoll_create1(EPOLL_CLOEXEC);

    if (link->epoll < 0 || !start_listening(link, card)) {
        fail_from_errno(fault, "cannot listen");
        unix_close(link);
        return ROUNDEL_ERROR_SYSTEM;
    }
    *out = link;
    return ROUNDEL_OK;
}

/* Only changes count. Otherwise bytes that the core does not want yet would keep it awake. */
static bool watch(roundel_link *link, int socket)
{
    struct epoll_event changes = {.events = EPOLLIN | EPOLLOUT | EPOLLET};

    return epoll_ctl(link->epoll, EPOLL_CTL_ADD, socket, &changes) == 0;
}

/* The call waits in the peer's backlog, with its handshake, so this does not wait for the peer. */
static bool call(roundel_link *link, const roundel_card *card, int peer, int channel)
{
    handshake hello = {.rank = link->rank, .channel = channel};
    int socket = new_socket();
    address theirs;

    *socket_for(link, peer, channel) = socket;
    memcpy(&theirs, card->bytes, sizeof theirs);
    memcpy(hello.job_id, link->job_id, sizeof hello.job_id);
    return socket >= 0 && connect(socket, (struct sockaddr *)&theirs.name, theirs.length) == 0 &&
           send(socket, &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello && watch(link, socket);
}

static bool is_expected(roundel_link *link, const handshake *hello)
{
    return memcmp(hello->job_id, link->job_id, sizeof link->job_id) == 0 &&
           hello->rank > link->rank && hello->rank < link->size && hello->channel >= 0 &&
           hello->channel < link->channels && *socket_for(link, hello->rank, hello->channel) < 0;
}

/* Any process on the host can call, so this hangs up on those that do not know the job's id. */
static bool answer(roundel_link *link)
{
    for (;;) {
        int socket = accept4(link->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        handshake hello;

        if (socket < 0)
            return false;
        if (recv(socket, &hello, sizeof hello, 0) == sizeof hello && is_expected(link, &hello)) {
            *socket_for(link, hello.rank, hello.channel) = socket;
            return watch(link, socket);
        }
        close(socket);
    }
}

/* Of each pair of ranks, the higher calls the lower. */
static roundel_status unix_connect(roundel_link *link, const roundel_card *cards, int round,
                                   roundel_fault *fault)
{
    for (int peer = 0; peer < link->size; peer++) {
        for (int channel = 0; channel < link->channels; channel++) {
            if (round == ROUND_OF_CALLS && peer < link->rank &&
                !call(link, &cards[peer], peer, channel))
                return fail_from_errno(fault, "cannot connect to a peer");
            if (round == ROUND_OF_ANSWERS && peer > link->rank && !answer(link))
                return fail_from_errno(fault, "cannot accept a peer");
        }
    }
    return ROUNDEL_OK;
}

static size_t unix_window(const roundel_link *link)
{
    (void)link;
    return WINDOW_BYTES;
}

/* Moving bytes */

static int64_t report_loss(roundel_fault *fault)
{
    fail(fault, ROUNDEL_ERROR_PEER_LOST, "its socket closed", "it ended, or left the group");
    return -1;
}

/* Turns the result of a system call into that of read() or write(). */
static int64_t translate(ssize_t moved, roundel_fault *fault)
{
    if (moved >= 0)
        return moved;
    if (errno == EAGAIN)
        return 0;
    if (errno == EPIPE || errno == ECONNRESET)
        return report_loss(fault);
    fail_from_errno(fault, "its socket failed");
    return -1;
}

static int64_t unix_write(roundel_link *link, int peer, int channel, const struct iovec *parts,
                          int count, roundel_fault *fault)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    /* SIGPIPE would end the program, and how it handles signals is not a module's business. */
    return translate(sendmsg(*socket_for(link, peer, channel), &message, MSG_NOSIGNAL), fault);
}

static int64_t unix_read(roundel_link *link, int peer, int channel, const struct iovec *parts,
                         int count, roundel_fault *fault)
{
    ssize_t got = readv(*socket_for(link, peer, channel), parts, count);

    return got == 0 ? report_loss(fault) : translate(got, fault);
}

/* Waiting */

/* The core tries all its work again after any news, so it does not matter which socket had it. */
static int unix_poll(roundel_link *link)
{
    struct epoll_event events[EVENTS_PER_POLL];

    return epoll_wait(link->epoll, events, EVENTS_PER_POLL, 0) > 0;
}

static int unix_arm(roundel_link *link)
{
    return link->epoll;
}

const roundel_transport roundel_module = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "unix",
    .local_only = 1,
    .probe = unix_probe,
    .open = unix_open,
    .connect = unix_connect,
    .connect_rounds = ROUNDS,
    .close = unix_close,
    .window = unix_window,
    .write = unix_write,
    .read = unix_read,
    .poll = unix_poll,
    .arm = unix_arm,
};
