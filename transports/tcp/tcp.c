#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "clock.h"
#include "descriptor.h"
#include "link.h"
#include "macros.h"

_Static_assert(sizeof(endpoint) <= sizeof(roundel_card), "a card holds an endpoint");

enum {
    /* A window holds two ticks, so a message is half of this: large enough to make a system call
     * cheap, and small enough to be reduced while it is still in the cache. It stops just short
     * of a multiple of 64 KiB, so that it makes whole packets and no runt. */
    WINDOW_PER_RANK = (384 << 10) - 512,
    LARGEST_WINDOW = 8 << 20,
    LINGER_SECONDS = 2,
    /* While some sockets are read blindly, the others are still looked at this often. */
    POLLS_PER_LOOK = 8,
    /* What a loop opens, with libuv's one-time set-up, and the three standard streams. */
    LOOP_DESCRIPTORS = 9
};

/* After a failure, some peer may never take its bytes, and a recovery is waiting. */
static const double halted_linger_seconds = 0.2;

static roundel_status tcp_probe(roundel_fault *fault)
{
    endpoint anywhere = endpoint_anywhere();
    int trial = socket(endpoint_family(&anywhere), SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (trial < 0)
        return fail_errno(fault, "cannot create a socket");
    descriptor_close(&trial);
    return ROUNDEL_OK;
}

static bool has_undelivered_bytes(const connection *self)
{
    struct pollfd ended = {.fd = self->socket};
    int bytes = 0;

    return ioctl(self->socket, SIOCOUTQ, &bytes) == 0 && bytes > 0 && poll(&ended, 1, 0) == 0;
}

/* The kernel delivers what a closed socket still holds, unless more arrives on it: then it resets
 * the connection. Only control messages arrive unasked, so only those need waiting for. */
static void linger(const roundel_link *link)
{
    double deadline =
        clock_now() + MIN(link->timeout, link->is_halted ? halted_linger_seconds : LINGER_SECONDS);

    for (const connection *each = link->newest; each != NULL; each = each->older) {
        if (each->state != OPEN || tcp_channel_of(link, each->slot) != ROUNDEL_CONTROL_CHANNEL)
            continue;
        while (has_undelivered_bytes(each) && clock_now() < deadline)
            poll(NULL, 0, 1);
    }
}

static void free_link(roundel_link *link)
{
    descriptor_close(&link->listener);
    free(link->endpoints);
    free(link->slots);
    free(link);
}

static void tcp_close(roundel_link *link)
{
    linger(link);
    while (link->newest != NULL)
        connection_close(link->newest);
    uv_close((uv_handle_t *)&link->listener_watcher, NULL);
    uv_run(&link->loop, UV_RUN_DEFAULT);
    uv_loop_close(&link->loop);
    free_link(link);
}

/* libuv aborts if it runs out of descriptors at the wrong moment, or is given the number of a
 * standard stream that the program has closed. So this tries first, and holds those numbers. */
static int init_loop_safely(uv_loop_t *loop)
{
    int trials[LOOP_DESCRIPTORS];
    int code = 0;

    for (int i = 0; i < LOOP_DESCRIPTORS; i++) {
        trials[i] = eventfd(0, EFD_CLOEXEC);
        code = trials[i] < 0 ? -errno : code;
    }
    for (int i = 0; i < LOOP_DESCRIPTORS; i++) {
        if (trials[i] > STDERR_FILENO)
            descriptor_close(&trials[i]);
    }
    if (code == 0)
        code = uv_loop_init(loop);
    for (int i = 0; i < LOOP_DESCRIPTORS; i++)
        descriptor_close(&trials[i]);
    return code;
}

static bool start_loop(roundel_link *link)
{
    int code = init_loop_safely(&link->loop);

    if (code == 0) {
        code = uv_poll_init(&link->loop, &link->listener_watcher, link->listener);
        if (code != 0)
            uv_loop_close(&link->loop);
    }
    if (code == 0) {
        link->listener_watcher.data = link;
        uv_poll_start(&link->listener_watcher, UV_READABLE, tcp_on_caller);
    }
    errno = -code;
    return code == 0;
}

static roundel_status start_listening(roundel_link *link, const roundel_link_config *config,
                                      roundel_card *card, roundel_fault *fault)
{
    port_range ports = {config->first_port, config->last_port};
    endpoint place;

    if (endpoint_parse(&place, config->address, 0))
        link->listener = endpoint_listen_within(&place, ports);
    if (link->listener < 0 && ports.first != 0)
        return fail_errno(fault,
                          "cannot listen on %s within ROUNDEL_PORTS=%d-%d, of which each rank on "
                          "a host needs one",
                          config->address, ports.first, ports.last);
    if (link->listener < 0)
        return fail_errno(fault, "cannot listen on %s", config->address);
    memcpy(card->bytes, &place, sizeof place);
    return start_loop(link) ? ROUNDEL_OK : fail_errno(fault, "cannot start an event loop");
}

static roundel_status tcp_open(const roundel_link_config *config, roundel_card *card,
                               roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = calloc(1, sizeof *link);

    if (link == NULL)
        return fail_no_memory(fault);
    link->rank = config->rank;
    link->size = config->size;
    link->channels = config->channels;
    link->timeout = config->timeout;
    link->listener = -1;
    link->endpoints = calloc((size_t)link->size, sizeof(endpoint));
    link->slots = calloc((size_t)link->size * (size_t)link->channels, sizeof(slot));
    memcpy(&link->key, config->key, sizeof link->key);

    roundel_status status = link->endpoints != NULL && link->slots != NULL
                                ? start_listening(link, config, card, fault)
                                : fail_no_memory(fault);
    if (status == ROUNDEL_OK)
        *out = link;
    else
        free_link(link);
    return status;
}

static roundel_status tcp_connect(roundel_link *link, const roundel_card *cards, int round,
                                  roundel_fault *fault)
{
    (void)round;
    (void)fault;
    for (int rank = 0; rank < link->size; rank++)
        memcpy(&link->endpoints[rank], cards[rank].bytes, sizeof(endpoint));

    /* A link-local address names its interface by a number that only its own host knows. */
    for (int rank = 0; rank < link->size; rank++) {
        if (endpoint_is_link_local(&link->endpoints[rank]))
            link->endpoints[rank].address.v6.sin6_scope_id =
                link->endpoints[link->rank].address.v6.sin6_scope_id;
    }
    return ROUNDEL_OK;
}

static size_t tcp_window(const roundel_link *link)
{
    return MIN((size_t)link->size * WINDOW_PER_RANK, LARGEST_WINDOW);
}

static int tcp_poll(roundel_link *link)
{
    bool can_wait = link->has_read_blindly && !link->armed && ++link->polls % POLLS_PER_LOOK != 0;

    link->news = link->has_read_blindly = false;
    if (can_wait)
        return 0;
    if (link->strangers > 0)
        tcp_drop_silent_strangers(link);
    uv_run(&link->loop, UV_RUN_NOWAIT);
    return link->news;
}

static void tcp_halt(roundel_link *link)
{
    link->is_halted = true;
}

static int tcp_arm(roundel_link *link)
{
    link->armed = true;
    return uv_backend_fd(&link->loop);
}

static void tcp_disarm(roundel_link *link)
{
    link->armed = false;
}

const roundel_transport tcp_transport = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "tcp",
    .probe = tcp_probe,
    .open = tcp_open,
    .connect = tcp_connect,
    .connect_rounds = 1,
    .close = tcp_close,
    .window = tcp_window,
    .write = tcp_write,
    .read = tcp_read,
    .halt = tcp_halt,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .disarm = tcp_disarm,
};
