/* No wake-up is lost because both sides write and then read, in sequential consistency: a rank
 * publishes and then looks whether its peer sleeps, and a sleeper says so and then looks again.
 * The fence between the two waits for a cache miss, so it is left to the next poll, and one serves
 * all that has been published since. */
#include <string.h>

#include "link.h"

/* Cells */

static bool has_free_cell(duct *duct)
{
    if (duct->written - duct->acknowledged == RING_CELLS)
        duct->acknowledged = atomic_load(&duct->out->consumed);
    return duct->written - duct->acknowledged < RING_CELLS;
}

static cell *next_free_cell(const duct *duct)
{
    return &duct->out->cells[duct->written % RING_CELLS];
}

static void publish_cell(duct *duct, uint32_t detail)
{
    cell *filled = next_free_cell(duct);

    filled->detail = detail;
    atomic_store_explicit(&filled->stamp, (uint32_t)++duct->written, memory_order_release);
}

/* `sleepers` is the lightest sleep that the news is worth ending. */
static void tell(roundel_link *link, neighbour *peer, wakefulness sleepers)
{
    if (peer->owed == AWAKE) {
        peer->next_owed = link->owed;
        link->owed = peer;
    }
    peer->owed = peer->owed == ASLEEP ? ASLEEP : sleepers;
    if (atomic_load_explicit(&peer->region->wakefulness, memory_order_relaxed) >= sleepers)
        shm_wake(peer);
}

/* NULL if the peer has written no more. */
static const cell *next_full_cell(const duct *duct)
{
    cell *next = &duct->in->cells[duct->read % RING_CELLS];

    return atomic_load(&next->stamp) == (uint32_t)(duct->read + 1) ? next : NULL;
}

static void acknowledge(roundel_link *link, neighbour *peer, duct *duct)
{
    atomic_store_explicit(&duct->in->consumed, duct->read, memory_order_release);
    tell(link, peer, STARVED);
}

/* Asks to be woken when a peer makes room. True if the caller must then look once more. */
static bool declare_starvation(roundel_link *link)
{
    if (link->armed)
        atomic_store(&link->own->region->wakefulness, STARVED);
    return link->armed;
}

static int nothing_from(const neighbour *peer, roundel_fault *fault)
{
    if (!peer->lost)
        return 0;
    fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "its process ended, or it left the group");
    return -1;
}

/* Control bytes */

static size_t write_part(roundel_link *link, duct *duct, const struct iovec *part)
{
    size_t done = 0;

    while (done < part->iov_len &&
           (has_free_cell(duct) || (declare_starvation(link) && has_free_cell(duct)))) {
        size_t length = MIN(part->iov_len - done, CELL_PAYLOAD);

        memcpy(next_free_cell(duct)->payload, (const char *)part->iov_base + done, length);
        publish_cell(duct, (uint32_t)length);
        done += length;
    }
    return done;
}

static size_t read_part(duct *duct, const struct iovec *part)
{
    const cell *next;
    size_t done = 0;

    while (done < part->iov_len && (next = next_full_cell(duct)) != NULL) {
        size_t length = MIN(part->iov_len - done, next->detail - duct->offset);

        memcpy((char *)part->iov_base + done, next->payload + duct->offset, length);
        done += length;
        duct->offset += (uint32_t)length;
        if (duct->offset == next->detail) {
            duct->offset = 0;
            duct->read++;
        }
    }
    return done;
}

/* Each of these two moves only the first part, as a call that moves less than all may. */

int64_t shm_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault)
{
    neighbour *to = shm_neighbour(link, peer);
    size_t done = count > 0 && !to->lost ? write_part(link, &to->ducts[channel], parts) : 0;

    if (done == 0)
        return nothing_from(to, fault);
    tell(link, to, ASLEEP);
    return (int64_t)done;
}

int64_t shm_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault)
{
    neighbour *from = shm_neighbour(link, peer);
    size_t done = count > 0 ? read_part(&from->ducts[channel], parts) : 0;

    if (done == 0)
        return nothing_from(from, fault);
    acknowledge(link, from, &from->ducts[channel]);
    return (int64_t)done;
}

/* Mapped messages. A lost peer holds nothing and is sent nothing: the reading side reports it. */

static char *outbox_memory(const roundel_link *link, const neighbour *owner, int channel)
{
    return (char *)owner->region + link->outbox_offset + (size_t)(channel - 1) * link->outbox_bytes;
}

typedef enum carriage {
    IN_CELL,
    BY_TRAY,
    IN_OUTBOX
} carriage;

static carriage carriage_for(const roundel_link *link, int channel, int peers, size_t bytes)
{
    if (peers > 1)
        return IN_OUTBOX;
    if (bytes <= CELL_PAYLOAD)
        return IN_CELL;
    return bytes <= link->tray_bytes && link->outboxes[channel].tray_count > 0 ? BY_TRAY
                                                                               : IN_OUTBOX;
}

static uint64_t next_start(const roundel_link *link, const outbox *outbox, size_t bytes)
{
    size_t until_end = link->outbox_bytes - outbox->head % link->outbox_bytes;

    return outbox->head + (bytes <= until_end ? 0 : until_end);
}

static bool is_repaid(const loan *loan, int channel)
{
    duct *duct = &loan->borrower->ducts[channel];

    if (duct->acknowledged < loan->cells)
        duct->acknowledged = atomic_load(&duct->out->consumed);
    return duct->acknowledged >= loan->cells || loan->borrower->lost;
}

static bool outbox_has_room(roundel_link *link, int channel, int peers, size_t bytes)
{
    outbox *outbox = &link->outboxes[channel];
    uint64_t end = next_start(link, outbox, bytes) + bytes;

    for (; outbox->loans_repaid < outbox->loans_made; outbox->loans_repaid++) {
        const loan *oldest = &outbox->loans[outbox->loans_repaid % link->loan_capacity];
        uint64_t loans = outbox->loans_made - outbox->loans_repaid + (uint64_t)peers;

        if (end - oldest->start <= link->outbox_bytes && loans <= link->loan_capacity)
            break;
        if (!is_repaid(oldest, channel))
            return false;
    }
    return true;
}

static bool has_room(roundel_link *link, const int *peers, int count, int channel, size_t bytes)
{
    for (int i = 0; i < count; i++) {
        neighbour *to = shm_neighbour(link, peers[i]);

        if (!to->lost && !has_free_cell(&to->ducts[channel]))
            return false;
    }
    return carriage_for(link, channel, count, bytes) != IN_OUTBOX ||
           outbox_has_room(link, channel, count, bytes);
}

int shm_reserve(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                mapped_room *room, roundel_fault *fault)
{
    outbox *outbox = &link->outboxes[channel];

    (void)fault;
    if (!has_room(link, peers, count, channel, bytes) &&
        !(declare_starvation(link) && has_room(link, peers, count, channel, bytes)))
        return 0;

    carriage way = carriage_for(link, channel, count, bytes);
    if (way == IN_CELL)
        room->data = next_free_cell(&shm_neighbour(link, peers[0])->ducts[channel])->payload;
    else if (way == BY_TRAY)
        room->data = shm_tray_memory(link, outbox->trays[outbox->tray_count - 1]);
    else
        room->data = outbox_memory(link, link->own, channel) +
                     next_start(link, outbox, bytes) % link->outbox_bytes;
    room->uncached = way == IN_OUTBOX && shm_readers_are_far(outbox, room->data, bytes);
    return 1;
}

void shm_commit(roundel_link *link, const int *peers, int count, int channel, size_t bytes)
{
    outbox *outbox = &link->outboxes[channel];
    carriage way = carriage_for(link, channel, count, bytes);
    uint64_t start = 0;
    uint32_t detail = 0;

    if (way == BY_TRAY) {
        detail = ON_TRAY | outbox->trays[--outbox->tray_count];
    } else if (way == IN_OUTBOX) {
        start = next_start(link, outbox, bytes);
        detail = (uint32_t)(start % link->outbox_bytes) + 1;
        outbox->head = start + ROUND_UP(bytes, CACHE_LINE);
    }
    for (int i = 0; i < count; i++) {
        neighbour *to = shm_neighbour(link, peers[i]);
        duct *duct = &to->ducts[channel];

        if (to->lost)
            continue;
        publish_cell(duct, detail);
        tell(link, to, ASLEEP);
        if (way == IN_OUTBOX)
            outbox->loans[outbox->loans_made++ % link->loan_capacity] =
                (loan){start, to, duct->written};
    }
}

int shm_peek(roundel_link *link, int peer, int channel, const void **message, roundel_fault *fault)
{
    const neighbour *from = shm_neighbour(link, peer);
    const cell *next = next_full_cell(&from->ducts[channel]);

    if (next == NULL)
        return nothing_from(from, fault);
    if (next->detail == 0)
        *message = next->payload;
    else if (next->detail & ON_TRAY)
        *message = shm_tray_memory(link, next->detail & ~ON_TRAY);
    else
        *message = outbox_memory(link, from, channel) + (next->detail - 1);
    return 1;
}

void shm_release(roundel_link *link, int peer, int channel)
{
    neighbour *from = shm_neighbour(link, peer);
    duct *duct = &from->ducts[channel];
    outbox *outbox = &link->outboxes[channel];
    uint32_t detail = duct->in->cells[duct->read++ % RING_CELLS].detail;

    if (detail & ON_TRAY)
        outbox->trays[outbox->tray_count++] = detail & ~ON_TRAY;
    acknowledge(link, from, duct);
}
