#include "shared_file.h"

#include <sys/mman.h>

enum {
    /* A window holds two ticks, so a rank's part of a chunk is half of this. That stays in the
     * second-level cache between being reduced and being copied out. */
    WINDOW_PER_RANK = 256 << 10,
    SMALLEST_WINDOW = 1 << 20,
    LARGEST_WINDOW = 4 << 20,
    /* The largest page of any system that Roundel runs on. */
    PAGE_BYTES = 64 << 10
};

/* Two ranks swap whole chunks. More send each other a part of one, which is rounded up. */
static size_t swap_buffer_bytes(size_t window, int ranks)
{
    if (ranks <= 2)
        return window / 2;
    return ROUND_UP(window / 2 / (size_t)ranks, LINE_PAIR) + LINE_PAIR;
}

shared_file shm_file_layout(int ranks, int largest_host, int channels, size_t least_window)
{
    shared_file self = {.ranks = ranks, .channels = channels};
    size_t rings = (size_t)ranks * (size_t)channels;
    uint32_t data_channels = (uint32_t)channels - 1;

    self.window = MIN(MAX((size_t)largest_host * WINDOW_PER_RANK, SMALLEST_WINDOW), LARGEST_WINDOW);
    self.window = MAX(self.window, least_window);
    /* A message does not wrap round the end, so up to half a window can go to waste there. */
    self.outbox_bytes = 2 * self.window;
    self.outbox_offset = ROUND_UP(sizeof(region) + rings * sizeof(ring), PAGE_BYTES);
    self.swap_offset = self.outbox_offset + data_channels * self.outbox_bytes;
    self.swap_buffer_bytes = swap_buffer_bytes(self.window, ranks);
    self.swap_buffers_per_channel = 2 * (uint32_t)MAX(ranks - 1, 1);
    self.swap_buffers_per_region = data_channels * self.swap_buffers_per_channel;
    self.region_bytes = ROUND_UP(
        self.swap_offset + self.swap_buffers_per_region * self.swap_buffer_bytes, PAGE_BYTES);
    return self;
}

int shm_file_create(void)
{
    return memfd_create("roundel", MFD_CLOEXEC);
}

bool shm_file_map(shared_file *self, int descriptor)
{
    size_t bytes = shm_file_bytes(self);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);

    if (memory == MAP_FAILED)
        return false;
    /* A forked child does not use the memory, and would keep it from being freed. */
    (void)madvise(memory, bytes, MADV_DONTFORK);
    self->memory = memory;
    return true;
}

void shm_file_unmap(shared_file *self)
{
    if (self->memory != NULL)
        munmap(self->memory, shm_file_bytes(self));
    self->memory = NULL;
}
