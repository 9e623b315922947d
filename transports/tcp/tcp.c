/* The TCP transport, as the core sees it. */
#include <stdlib.h>
#include <string.h>

#include "channels.h"
#include "clock.h"
#include "descriptor.h"
#include "endpoint.h"
#include "macros.h"

_Static_assert(sizeof(endpoint) <= sizeof(roundel_card), "a card holds an endpoint");

enum {
    /* A window holds two ticks, so a message is half of this: large enough to make a system call
     * cheap, and small enough to be reduced while it is still in the cache. It stops just short
     * of a multiple of 64 KiB, so that it makes whole packets and no short one. */
    WINDOW_PER_RANK = (384 << 10) - 512,
    LARGEST_WINDOW = 8 << 20
};

static const double linger_seconds = 2;
/* After a failure, some peer may never take its bytes, and a recovery is waiting. */
static const double halted_linger_seconds = 0.2;

struct roundel_link {
    poller poller;
    channels *channels;
    size_t window;
    double linger_seconds;
};

static roundel_status tcp_probe(roundel_fault *fault)
{
    endpoint anywhere = endpoint_anywhere();
    int trial = socket(endpoint_family(&anywhere), SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (trial < 0)
        return fail_errno(fault, "cannot create a socket");
    descriptor_close(&trial);
    return ROUNDEL_OK;
}

static roundel_status start_listening(roundel_link *link, const roundel_link_config *config,
                                      roundel_card *card, roundel_fault *fault)
{
    port_range ports = {config->first_port, config->last_port};
    endpoint place;
    int listener =
        endpoint_parse(&place, config->address, 0) ? endpoint_listen_within(&place, ports) : -1;

    if (listener < 0 && ports.first != 0)
        return fail_errno(fault,
                          "cannot listen on %s within ROUNDEL_PORTS=%d-%d, of which each rank on "
                          "a host needs one",
                          config->address, ports.first, ports.last);
    if (listener >= 0)
        link->channels = channels_new(config, &link->poller, listener);
    if (link->channels == NULL)
        return fail_errno(fault, "cannot listen on %s", config->address);
    memcpy(card->bytes, &place, sizeof place);
    return ROUNDEL_OK;
}

static void tcp_close(roundel_link *link)
{
    if (link->channels != NULL)
        channels_free(link->channels, clock_now() + link->linger_seconds);
    poller_close(&link->poller);
    free(link);
}

static roundel_status tcp_open(const roundel_link_config *config, roundel_card *card,
                               roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = calloc(1, sizeof *link);

    if (link == NULL)
        return fail_no_memory(fault);
    if (!poller_open(&link->poller)) {
        fault_set_from_errno(fault, "cannot start an event loop");
        free(link);
        return ROUNDEL_ERROR_SYSTEM;
    }
    link->window = MIN((size_t)config->size * WINDOW_PER_RANK, LARGEST_WINDOW);
    link->linger_seconds = MIN(config->timeout, linger_seconds);

    roundel_status status = start_listening(link, config, card, fault);
    if (status == ROUNDEL_OK)
        *out = link;
    else
        tcp_close(link);
    return status;
}

static roundel_status tcp_connect(roundel_link *link, const roundel_card *cards, int round,
                                  roundel_fault *fault)
{
    (void)round;
    (void)fault;
    channels_set_peers(link->channels, cards);
    return ROUNDEL_OK;
}

static size_t tcp_window(const roundel_link *link)
{
    return link->window;
}

static int64_t tcp_write(roundel_link *link, int peer, int channel, const struct iovec *parts,
                         int count, roundel_fault *fault)
{
    return channels_write(link->channels, peer, channel, parts, count, fault);
}

static int64_t tcp_read(roundel_link *link, int peer, int channel, const struct iovec *parts,
                        int count, roundel_fault *fault)
{
    return channels_read(link->channels, peer, channel, parts, count, fault);
}

static int tcp_poll(roundel_link *link)
{
    return channels_poll(link->channels);
}

static int tcp_flushed(const roundel_link *link, int channel)
{
    return channels_have_flushed(link->channels, channel);
}

static void tcp_stop_reconnecting(roundel_link *link)
{
    channels_stop_reconnecting(link->channels);
}

static void tcp_disconnect(roundel_link *link, int peer)
{
    channels_disconnect(link->channels, peer);
}

static void tcp_halt(roundel_link *link)
{
    link->linger_seconds = MIN(link->linger_seconds, halted_linger_seconds);
    tcp_stop_reconnecting(link);
}

static int tcp_arm(roundel_link *link)
{
    return poller_arm(&link->poller);
}

static void tcp_disarm(roundel_link *link)
{
    poller_disarm(&link->poller);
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
    .flushed = tcp_flushed,
    .halt = tcp_halt,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .disarm = tcp_disarm,
    .stop_reconnecting = tcp_stop_reconnecting,
    .disconnect = tcp_disconnect,
};
