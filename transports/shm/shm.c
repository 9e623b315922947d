/* The transport for the ranks of one host, through a file that they all map.
 *
 * Every rank has a ring of cells to each peer on each channel. Control bytes and tiny messages
 * travel in the cells. A larger message for one peer goes in a swap buffer if there is one, and any
 * other goes in the sender's outbox. A cell then tells each reader where the message is. */
#include <stdlib.h>
#include <string.h>

#include "cache_bypass.h"
#include "connect.h"
#include "descriptor.h"
#include "doorbell.h"
#include "mapping.h"
#include "outbox.h"
#include "swap_buffers.h"

/* A data cell's detail is 0 if the payload is the message, or this bit and the number of a swap
 * buffer, or else one more than the message's offset in the outbox. */
#define SWAP_BUFFER_BIT (UINT32_C(1) << 31)

typedef struct data_channel {
    outbox outbox;
    swap_buffers swap_buffers;
    cache_bypass bypass;
} data_channel;

struct roundel_link {
    /* It is indexed by channel, so the control channel's entry is unused. */
    data_channel *channels;
    doorbell doorbell;
    peer_table peers;
    shared_file file;
    shm_connector connector;
};

/* Returns 0 if the call is to be made again, or -1 if the peer is lost. */
static int no_progress(const shm_peer *peer, roundel_fault *fault)
{
    if (!peer->lost)
        return 0;
    fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "its process ended, or it left the group");
    return -1;
}

static void acknowledge(roundel_link *link, shm_peer *peer, int channel)
{
    ring_acknowledge(&peer->rings[channel]);
    shm_doorbell_notify(&link->doorbell, peer, AWAITS_ROOM);
}

/* Control bytes. A call may move less than it is given, so these move only the first part. */

static size_t write_part(roundel_link *link, ring_pair *rings, const struct iovec *part)
{
    size_t done = 0;

    while (done < part->iov_len &&
           (ring_has_free_cell(rings) ||
            (shm_doorbell_await_room(&link->doorbell) && ring_has_free_cell(rings))))
        done += ring_write_cell(rings, (const char *)part->iov_base + done, part->iov_len - done);
    return done;
}

static int64_t shm_write(roundel_link *link, int peer, int channel, const struct iovec *parts,
                         int count, roundel_fault *fault)
{
    shm_peer *to = shm_peer_of(&link->peers, peer);
    size_t done = count > 0 && !to->lost ? write_part(link, &to->rings[channel], parts) : 0;

    if (done == 0)
        return no_progress(to, fault);
    shm_doorbell_notify(&link->doorbell, to, AWAITS_DATA);
    return (int64_t)done;
}

static int64_t shm_read(roundel_link *link, int peer, int channel, const struct iovec *parts,
                        int count, roundel_fault *fault)
{
    shm_peer *from = shm_peer_of(&link->peers, peer);
    size_t done =
        count > 0 ? ring_read_bytes(&from->rings[channel], parts->iov_base, parts->iov_len) : 0;

    if (done == 0)
        return no_progress(from, fault);
    acknowledge(link, from, channel);
    return (int64_t)done;
}

/* Mapped messages. A lost peer is sent nothing, and only the reading side reports it. */

typedef enum placement {
    IN_CELL,
    IN_SWAP_BUFFER,
    IN_OUTBOX
} placement;

static placement placement_for(const roundel_link *link, int channel, int readers, size_t bytes)
{
    if (readers > 1)
        return IN_OUTBOX;
    if (bytes <= CELL_PAYLOAD)
        return IN_CELL;
    if (bytes <= link->file.swap_buffer_bytes && link->channels[channel].swap_buffers.count > 0)
        return IN_SWAP_BUFFER;
    return IN_OUTBOX;
}

static bool has_room(roundel_link *link, const int *peers, int count, int channel, size_t bytes)
{
    for (int i = 0; i < count; i++) {
        shm_peer *to = shm_peer_of(&link->peers, peers[i]);

        if (!to->lost && !ring_has_free_cell(&to->rings[channel]))
            return false;
    }
    return placement_for(link, channel, count, bytes) != IN_OUTBOX ||
           outbox_make_room(&link->channels[channel].outbox, channel, count, bytes);
}

static int shm_reserve(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                       mapped_room *room, roundel_fault *fault)
{
    data_channel *own = &link->channels[channel];

    (void)fault;
    if (!has_room(link, peers, count, channel, bytes) &&
        !(shm_doorbell_await_room(&link->doorbell) && has_room(link, peers, count, channel, bytes)))
        return 0;

    placement where = placement_for(link, channel, count, bytes);
    room->uncached = false;
    if (where == IN_CELL) {
        shm_peer *to = shm_peer_of(&link->peers, peers[0]);

        room->data = ring_next_free_cell(&to->rings[channel])->payload;
    } else if (where == IN_SWAP_BUFFER) {
        room->data = shm_file_swap_buffer(&link->file, shm_swap_buffers_top(&own->swap_buffers));
    } else {
        room->data = shm_file_outbox(&link->file, link->peers.own->region, channel) +
                     outbox_offset(&own->outbox, outbox_next_start(&own->outbox, bytes));
        room->uncached = shm_should_bypass_cache(&own->bypass, room->data, bytes);
    }
    return 1;
}

static void shm_commit(roundel_link *link, const int *peers, int count, int channel, size_t bytes)
{
    data_channel *own = &link->channels[channel];
    placement where = placement_for(link, channel, count, bytes);
    uint64_t start = 0;
    uint32_t detail = 0;

    if (where == IN_SWAP_BUFFER) {
        detail = SWAP_BUFFER_BIT | shm_swap_buffers_pop(&own->swap_buffers);
    } else if (where == IN_OUTBOX) {
        start = outbox_allocate(&own->outbox, bytes);
        detail = outbox_offset(&own->outbox, start) + 1;
    }
    for (int i = 0; i < count; i++) {
        shm_peer *to = shm_peer_of(&link->peers, peers[i]);

        if (to->lost)
            continue;
        ring_publish(&to->rings[channel], detail);
        shm_doorbell_notify(&link->doorbell, to, AWAITS_DATA);
        if (where == IN_OUTBOX)
            outbox_add_reference(&own->outbox, start, to, channel);
    }
}

static int shm_peek(roundel_link *link, int peer, int channel, const void **message,
                    roundel_fault *fault)
{
    const shm_peer *from = shm_peer_of(&link->peers, peer);
    const ring_cell *next = ring_next_full_cell(&from->rings[channel]);

    if (next == NULL)
        return no_progress(from, fault);
    if (next->detail == 0)
        *message = next->payload;
    else if (next->detail & SWAP_BUFFER_BIT)
        *message = shm_file_swap_buffer(&link->file, next->detail & ~SWAP_BUFFER_BIT);
    else
        *message = shm_file_outbox(&link->file, from->region, channel) + (next->detail - 1);
    return 1;
}

static void shm_release(roundel_link *link, int peer, int channel)
{
    shm_peer *from = shm_peer_of(&link->peers, peer);
    uint32_t detail = ring_pop(&from->rings[channel]);

    if (detail & SWAP_BUFFER_BIT)
        shm_swap_buffers_push(&link->channels[channel].swap_buffers, detail & ~SWAP_BUFFER_BIT);
    acknowledge(link, from, channel);
}

static bool shm_reuse(roundel_link *link, int peer, int channel, size_t bytes)
{
    ring_pair *rings = &shm_peer_of(&link->peers, peer)->rings[channel];

    if (!(ring_next_full_cell(rings)->detail & SWAP_BUFFER_BIT) || bytes <= CELL_PAYLOAD ||
        bytes > link->file.swap_buffer_bytes || !ring_has_free_cell(rings))
        return false;
    shm_release(link, peer, channel);
    return true;
}

/* Waiting */

static int shm_poll(roundel_link *link)
{
    return shm_doorbell_poll(&link->doorbell);
}

static int shm_arm(roundel_link *link)
{
    return shm_doorbell_arm(&link->doorbell);
}

static void shm_disarm(roundel_link *link)
{
    shm_doorbell_disarm(&link->doorbell);
}

/* Opening and closing */

static roundel_status shm_probe(roundel_fault *fault)
{
    int file = shm_file_create();

    if (file < 0)
        return fail_errno(fault, "cannot create shared memory");
    descriptor_close(&file);
    return ROUNDEL_OK;
}

static void shm_close(roundel_link *link)
{
    shm_peers_free(&link->peers);
    shm_connector_close(&link->connector);
    shm_doorbell_close(&link->doorbell);
    for (int channel = 0; link->channels != NULL && channel < link->file.channels; channel++) {
        outbox_free(&link->channels[channel].outbox);
        shm_swap_buffers_free(&link->channels[channel].swap_buffers);
    }
    free(link->channels);
    shm_file_unmap(&link->file);
    free(link);
}

/* Returns false if memory ran out. */
static bool allocate(roundel_link *link, const roundel_link_config *config)
{
    const peer_table *peers = &link->peers;

    if (!shm_peers_init(&link->peers, config))
        return false;
    link->file =
        shm_file_layout(peers->count, peers->largest_host, config->channels, config->least_window);
    link->channels = calloc((size_t)config->channels, sizeof(data_channel));
    if (link->channels == NULL)
        return false;

    for (int channel = ROUNDEL_CONTROL_CHANNEL + 1; channel < config->channels; channel++) {
        data_channel *each = &link->channels[channel];

        if (!outbox_init(&each->outbox, link->file.outbox_bytes, peers->largest_host) ||
            !shm_swap_buffers_init(&each->swap_buffers, &link->file, shm_own_index(peers), channel))
            return false;
    }
    return true;
}

static roundel_status shm_open_link(const roundel_link_config *config, roundel_card *card,
                                    roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = malloc(sizeof *link);

    if (link == NULL)
        return fail_no_memory(fault);
    *link = (roundel_link){
        .doorbell = {.epoll = -1},
        .connector = {.peers = &link->peers, .file = &link->file, .listener = -1, .descriptor = -1},
    };
    memcpy(&link->connector.key, config->key, sizeof link->connector.key);

    roundel_status status = allocate(link, config)
                                ? shm_connector_listen(&link->connector, card, fault)
                                : fail_no_memory(fault);
    if (status == ROUNDEL_OK)
        *out = link;
    else
        shm_close(link);
    return status;
}

static roundel_status shm_connect(roundel_link *link, const roundel_card *cards, int round,
                                  roundel_fault *fault)
{
    if (shm_connector_run_round(&link->connector, cards, round, fault) != ROUNDEL_OK)
        return fault->status;
    if (round == SHM_CONNECT_ROUNDS - 1 && !shm_doorbell_open(&link->doorbell, &link->peers))
        return fail_errno(fault, "cannot watch the local sockets");
    return ROUNDEL_OK;
}

static size_t shm_window(const roundel_link *link)
{
    return link->file.window;
}

static size_t shm_footprint(const roundel_link *link)
{
    return link->file.region_bytes;
}

static int shm_descriptor(const roundel_link *link)
{
    return link->connector.descriptor;
}

static const mapping messages = {shm_reserve, shm_commit, shm_peek,
                                 shm_release, shm_reuse,  shm_descriptor};

const roundel_transport shm_transport = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "shm",
    .local_only = 1,
    .probe = shm_probe,
    .open = shm_open_link,
    .connect = shm_connect,
    .connect_rounds = SHM_CONNECT_ROUNDS,
    .close = shm_close,
    .window = shm_window,
    .footprint = shm_footprint,
    .write = shm_write,
    .read = shm_read,
    .mapping = &messages,
    .poll = shm_poll,
    .arm = shm_arm,
    .disarm = shm_disarm,
};
