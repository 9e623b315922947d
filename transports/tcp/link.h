/* TCP, with one connection for each pair of ranks and channel, opened on first use.
 *
 * libuv says which sockets are ready, and the transport then reads and writes them itself. That way
 * data goes straight between the kernel and the tensors, and nothing is queued in between. */
#ifndef TCP_LINK_H
#define TCP_LINK_H

#include <uv.h>

#include "endpoint.h"
#include "handshake.h"

typedef enum connection_state {
    DIALLING,
    AWAITING_ANSWER,
    STRANGER, /* A caller that has yet to prove itself. */
    HELD,     /* A lower rank's dial, which carries nothing. See handshake.c. */
    OPEN
} connection_state;

typedef struct connection {
    uv_poll_t watcher;
    roundel_link *link;
    struct connection *newer;
    struct connection *older;
    int socket;
    connection_state state;
    /* The slot that it was dialled for or serves, if any. */
    struct slot *slot;

    /* Its claims are a rank and a channel. */
    handshake handshake;
    /* When a stranger called. */
    double since;

    /* What the watcher waits for, and what is worth a system call. */
    int events;
    bool readable;
    bool writable;
    /* How many more reads are worth trying, though it is not known to be readable. */
    int blind_reads;
} connection;

/* One channel to one peer. */
typedef struct slot {
    /* This rank's dial, until the connection that carries the channel replaces it. */
    connection *connection;
    /* The errno that ended it, or 0. */
    int error;
    int redials;
    /* That error came while dialling. */
    bool is_unreached;
} slot;

struct roundel_link {
    int rank;
    int size;
    int channels;
    double timeout;
    job_key key;
    endpoint *endpoints;
    slot *slots;

    uv_loop_t loop;
    int listener;
    uv_poll_t listener_watcher;
    /* The errno that stopped it accepting, or 0. */
    int listener_error;

    connection *newest;
    int strangers;
    bool is_halted;
    bool armed;
    bool news;
    bool has_read_blindly;
    unsigned polls;
};

static inline slot *tcp_slot(const roundel_link *link, int peer, int channel)
{
    return &link->slots[(size_t)peer * (size_t)link->channels + (size_t)channel];
}

static inline int tcp_peer_of(const roundel_link *link, const slot *slot)
{
    return (int)((slot - link->slots) / link->channels);
}

static inline int tcp_channel_of(const roundel_link *link, const slot *slot)
{
    return (int)((slot - link->slots) % link->channels);
}

/* connection.c. connection_new() takes the socket, and gives NULL with errno if it fails. */
connection *connection_new(roundel_link *link, int socket, connection_state state, int events);
void connection_watch(connection *self, int events);
void connection_close(connection *self);

/* handshake.c */
void tcp_dial(roundel_link *link, slot *slot);
void tcp_on_caller(uv_poll_t *watcher, int status, int events);
void tcp_continue_handshake(connection *self);
void tcp_drop_silent_strangers(roundel_link *link);

/* stream.c */
int64_t tcp_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault);
int64_t tcp_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault);

#endif
