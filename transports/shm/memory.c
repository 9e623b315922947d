/* The shared file: its size, and where everything lies in it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "link.h"

enum {
    /* A window holds two ticks, so a rank's part of a chunk is half of this. That stays in the
     * second-level cache between being reduced and being copied out. */
    WINDOW_PER_RANK = 256 << 10,
    SMALLEST_WINDOW = 1 << 20,
    LARGEST_WINDOW = 4 << 20,
    /* The largest page of any system that Roundel runs on. */
    PAGE_BYTES = 64 << 10,
    /* Two ticks make four loans for each peer, and more where hosts are uneven. */
    LOANS_PER_RANK = 16
};

int shm_create_file(void)
{
    return memfd_create("roundel", MFD_CLOEXEC);
}

bool shm_lay_out(roundel_link *link, int largest_host)
{
    size_t rings = (size_t)link->count * (size_t)link->channels;
    size_t data_channels = (size_t)link->channels - 1;

    link->window =
        MIN(MAX((size_t)largest_host * WINDOW_PER_RANK, SMALLEST_WINDOW), LARGEST_WINDOW);
    /* A message does not wrap round the end, so up to half a window can go to waste there. */
    link->outbox_bytes = 2 * link->window;
    link->outbox_offset = ROUND_UP(sizeof(region) + rings * sizeof(ring), PAGE_BYTES);
    /* Two ranks swap whole chunks. More send each other a part of one, which is rounded up. */
    link->tray_bytes = link->count <= 2
                           ? link->window / 2
                           : ROUND_UP(link->window / 2 / (size_t)link->count, APART) + APART;
    link->trays_each = 2 * (size_t)MAX(link->count - 1, 1);
    link->tray_offset = link->outbox_offset + data_channels * link->outbox_bytes;
    link->region_bytes = ROUND_UP(
        link->tray_offset + data_channels * link->trays_each * link->tray_bytes, PAGE_BYTES);
    link->loan_capacity = RING_CELLS + (size_t)largest_host * LOANS_PER_RANK;

    link->ducts = calloc(rings, sizeof(duct));
    link->outboxes = calloc((size_t)link->channels, sizeof(outbox));
    if (link->ducts == NULL || link->outboxes == NULL)
        return false;
    for (int channel = ROUNDEL_CONTROL_CHANNEL + 1; channel < link->channels; channel++) {
        link->outboxes[channel].loans = calloc(link->loan_capacity, sizeof(loan));
        if (link->outboxes[channel].loans == NULL)
            return false;
    }
    return shm_deal_trays(link);
}

bool shm_map(roundel_link *link, int file)
{
    size_t channels = (size_t)link->channels;
    size_t own = (size_t)(link->own - link->neighbours);
    char *memory = mmap(NULL, link->region_bytes * (size_t)link->count, PROT_READ | PROT_WRITE,
                        MAP_SHARED, file, 0);

    if (memory == MAP_FAILED)
        return false;
    /* A forked child has no business there, and would keep it from being freed. */
    (void)madvise(memory, link->region_bytes * (size_t)link->count, MADV_DONTFORK);
    link->memory = memory;
    link->own->region = (region *)(memory + own * link->region_bytes);
    for (size_t i = 0; i < (size_t)link->count; i++) {
        neighbour *peer = &link->neighbours[i];

        peer->region = (region *)(memory + i * link->region_bytes);
        peer->ducts = &link->ducts[i * channels];
        for (size_t channel = 0; channel < channels; channel++) {
            peer->ducts[channel].out = &link->own->region->rings[i * channels + channel];
            peer->ducts[channel].in = &peer->region->rings[own * channels + channel];
        }
    }
    return true;
}
