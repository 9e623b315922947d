/* Shared memory between the ranks of one host.
 *
 * They map one anonymous file, which has no name to leak or to find. In it, every rank has a ring
 * of cells to each peer on each channel, and an outbox on each data channel. Control bytes and tiny
 * messages travel in the cells. A larger message is written once into the outbox, however many
 * peers it is for, and a cell tells each where it is. One for a single peer goes on a tray instead,
 * if there is one; see trays.c.
 *
 * Every pair also has a local socket. A byte on it wakes a sleeper, and the kernel closes it when a
 * process dies, in whatever state that left the memory. */
#ifndef SHM_LINK_H
#define SHM_LINK_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "handshake.h"
#include "macros.h"
#include "mapping.h"

enum {
    /* A thousand announcements fit. */
    RING_CELLS = 256,
    CELL_PAYLOAD = CACHE_LINE - 8,
    /* Processors fetch cache lines in pairs. */
    APART = 2 * CACHE_LINE
};

#define ON_TRAY (UINT32_C(1) << 31)

/* A reader that finds the stamp has the payload already, in the same cache line. */
typedef struct cell {
    /* The low bits of the number of cells ever written to the ring, this one included. */
    _Atomic uint32_t stamp;
    /* For control, the payload's length. For data, 0 if the payload is the message, or ON_TRAY and
     * the tray's number, or else one more than the message's offset in the outbox. */
    uint32_t detail;
    unsigned char payload[CELL_PAYLOAD];
} cell;

typedef struct ring {
    alignas(APART) _Atomic uint64_t consumed;
    alignas(APART) cell cells[RING_CELLS];
} ring;

typedef enum wakefulness {
    AWAKE,
    ASLEEP,
    STARVED /* Asleep, and waiting for room to write. */
} wakefulness;

/* A rank's share of the file. Its rings, by peer and channel, are followed by its outboxes and
 * the trays that it starts with. */
typedef struct region {
    alignas(APART) _Atomic uint32_t wakefulness;
    ring rings[];
} region;

/* The rest is private to a process. */

/* This rank's place in the two rings that it has with a peer on one channel. */
typedef struct duct {
    ring *out;
    ring *in;
    uint64_t written;
    /* The peer's `consumed` when last read. Reading it again costs a cache miss. */
    uint64_t acknowledged;
    uint64_t read;
    /* How much of the next control cell has been read. */
    uint32_t offset;
} duct;

typedef struct neighbour {
    int rank;
    int socket;
    bool lost;
    region *region;
    duct *ducts;
    /* At the next poll, it is woken from this sleep or a deeper one. AWAKE if it has no news. */
    wakefulness owed;
    struct neighbour *next_owed;
} neighbour;

/* One peer's hold on a message in the outbox, until it has consumed this many cells. */
typedef struct loan {
    uint64_t start;
    const neighbour *borrower;
    uint64_t cells;
} loan;

/* Positions count bytes since the start, and wrap only when they are used. */
typedef struct outbox {
    uint64_t head;
    loan *loans;
    uint64_t loans_made;
    uint64_t loans_repaid;

    /* The numbers of the trays that this rank has now. The last came most recently. */
    uint32_t *trays;
    size_t tray_count;

    uint64_t sampled_at;
    bool last_sample;
    bool readers_are_far;
} outbox;

struct roundel_link {
    int channels;
    job_key key;

    /* The ranks of this host in ascending order, this one included. */
    neighbour *neighbours;
    int count;
    neighbour *own;
    /* Each rank's index among them, or -1. */
    int *indices;
    int job_size;

    size_t window;
    size_t outbox_offset;
    size_t outbox_bytes;
    size_t tray_offset;
    size_t tray_bytes;
    /* For each rank and data channel. */
    size_t trays_each;
    size_t region_bytes;
    char *memory;
    duct *ducts;
    /* By channel. The control channel's is unused. */
    outbox *outboxes;
    size_t loan_capacity;

    neighbour *owed;
    int listener;
    int epoll;
    bool armed;
    int polls_until_check;
};

static inline neighbour *shm_neighbour(const roundel_link *link, int rank)
{
    return &link->neighbours[link->indices[rank]];
}

/* meeting.c */
enum {
    SHM_CONNECT_ROUNDS = 3
};
roundel_status shm_listen(roundel_link *link, roundel_card *card, roundel_fault *fault);
roundel_status shm_connect(roundel_link *link, const roundel_card *cards, int round,
                           roundel_fault *fault);

/* memory.c */
int shm_create_file(void);
bool shm_lay_out(roundel_link *link, int largest_host);
bool shm_map(roundel_link *link, int file);

/* rings.c */
int64_t shm_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault);
int64_t shm_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault);
int shm_reserve(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                mapped_room *room, roundel_fault *fault);
void shm_commit(roundel_link *link, const int *peers, int count, int channel, size_t bytes);
int shm_peek(roundel_link *link, int peer, int channel, const void **message, roundel_fault *fault);
void shm_release(roundel_link *link, int peer, int channel);

/* trays.c. shm_deal_trays() is false if memory ran out. */
bool shm_deal_trays(roundel_link *link);
char *shm_tray_memory(const roundel_link *link, uint32_t tray);

/* distance.c */
bool shm_readers_are_far(outbox *outbox, char *message, size_t bytes);

/* doorbell.c */
void shm_wake(neighbour *peer);
int shm_poll(roundel_link *link);
int shm_arm(roundel_link *link);
void shm_disarm(roundel_link *link);

#endif
