#include "arena.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "macros.h"

enum {
    /* A window grows by so much at a time. */
    WINDOW_STEP = 64 << 20
};

/* The transport's own part comes first. */
static off_t file_offset(int rank, size_t offset)
{
    return (off_t)(((size_t)rank + 1) * ARENA_BYTES_PER_RANK + offset);
}

/* Past `ulimit -f` the kernel answers with a signal that ends the process. */
void arena_init(arena *self, int file, int rank)
{
    struct rlimit limit;
    bool may_grow = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;

    *self = (arena){may_grow ? file : -1, rank, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void arena_close(arena *self)
{
    for (size_t i = 0; i < self->windows.capacity; i++) {
        if (self->windows.items[i].data != NULL)
            (void)munmap(self->windows.items[i].data, self->windows.items[i].bytes);
        self->windows.items[i] = (arena_window){0};
    }
    pthread_mutex_lock(&self->mutex);
    self->file = -1;
    pthread_mutex_unlock(&self->mutex);
}

void arena_free(arena *self)
{
    arena_close(self);
    free(self->by_offset.items);
    free(self->by_address.items);
    free(self->windows.items);
}

/* How many blocks begin at or before it. */
static size_t count_up_to(const arena *self, const void *data)
{
    size_t low = 0;

    for (size_t high = self->by_address.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if ((uintptr_t)self->by_address.items[middle].data <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert_at(arena_block *items, size_t *count, size_t index, arena_block added)
{
    memmove(items + index + 1, items + index, ((*count)++ - index) * sizeof *items);
    items[index] = added;
}

static void remove_at(arena_block *items, size_t *count, size_t index)
{
    memmove(items + index, items + index + 1, (--*count - index) * sizeof *items);
}

/* The pages are taken now, so that a lack of them is an error and not a signal later. */
static bool add_block(arena *self, arena_block added)
{
    const arena_block *others = self->by_offset.items;
    size_t count = self->by_offset.count;
    size_t index = 0;

    for (; index < count && others[index].offset - added.offset < added.bytes; index++)
        added.offset = others[index].offset + others[index].bytes;
    errno = ENOMEM;
    if (added.bytes > ARENA_BYTES_PER_RANK - added.offset ||
        !array_reserve(&self->by_offset, count + 1) || !array_reserve(&self->by_address, count + 1))
        return false;

    off_t start = file_offset(self->rank, added.offset);
    int result;

    /* Whatever became of an earlier block's pages, this one gets zeros. */
    if (fallocate(self->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
                  (off_t)added.bytes) != 0)
        return false;
    while ((result = fallocate(self->file, 0, start, (off_t)added.bytes)) != 0 && errno == EINTR)
        continue;
    if (result != 0 || mmap(added.data, added.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                            self->file, start) == MAP_FAILED)
        return false;
    insert_at(self->by_address.items, &self->by_address.count, count_up_to(self, added.data),
              added);
    insert_at(self->by_offset.items, &self->by_offset.count, index, added);
    self->is_in_use = true;
    return true;
}

bool arena_share(arena *self, char *data, size_t bytes)
{
    pthread_mutex_lock(&self->mutex);
    bool is_done = self->file < 0 || self->has_detached ||
                   add_block(self, (arena_block){data, .bytes = bytes});
    pthread_mutex_unlock(&self->mutex);
    return is_done;
}

/* The kernel refuses to remove pages that are locked. */
static void give_back_pages(const arena_block *block)
{
    (void)munlock(block->data, block->bytes);
    (void)madvise(block->data, block->bytes, MADV_REMOVE);
}

void arena_unshare(arena *self, char *data)
{
    size_t index = 0;

    pthread_mutex_lock(&self->mutex);
    while (index < self->by_offset.count && self->by_offset.items[index].data != data)
        index++;
    if (index < self->by_offset.count) {
        /* A frozen peer may yet read it, and complete its operation with what it finds. */
        if (!self->has_detached)
            give_back_pages(&self->by_offset.items[index]);
        remove_at(self->by_address.items, &self->by_address.count, count_up_to(self, data) - 1);
        remove_at(self->by_offset.items, &self->by_offset.count, index);
    }
    pthread_mutex_unlock(&self->mutex);
}

uint64_t arena_place_of(arena *self, const void *data, size_t bytes)
{
    uint64_t place = 0;

    pthread_mutex_lock(&self->mutex);
    size_t before = count_up_to(self, data);
    if (before > 0) {
        const arena_block *block = &self->by_address.items[before - 1];
        size_t within = (uintptr_t)data - (uintptr_t)block->data;

        if (within < block->bytes && bytes <= block->bytes - within)
            place = block->offset + within + 1;
    }
    pthread_mutex_unlock(&self->mutex);
    return place;
}

bool arena_reach(arena *self, int rank, uint64_t place)
{
    if (place > ARENA_BYTES_PER_RANK + 1 || !array_reserve(&self->windows, (size_t)rank + 1))
        return false;

    arena_window *window = &self->windows.items[rank];
    size_t bytes = ROUND_UP(place, WINDOW_STEP);
    if (bytes <= window->bytes)
        return true;

    char *data = window->data != NULL ? mremap(window->data, window->bytes, bytes, MREMAP_MAYMOVE)
                                      : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                                             self->file, file_offset(rank, 0));
    if (data == MAP_FAILED)
        return false;
    (void)madvise(data, bytes, MADV_DONTFORK);
    *window = (arena_window){data, bytes};
    return true;
}

/* Each page is copied as it is first written. Other threads may be using it, so that
 * write has to be atomic and change nothing. */
static void make_private(const arena *self, const arena_block *block)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);

    if (mmap(block->data, block->bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, self->file,
             file_offset(self->rank, block->offset)) == MAP_FAILED)
        return;
    for (size_t at = 0; at < block->bytes; at += page)
        (void)atomic_fetch_or((volatile atomic_uchar *)(block->data + at), 0);
}

void arena_detach(arena *self)
{
    pthread_mutex_lock(&self->mutex);
    for (size_t i = 0; i < self->by_offset.count && !self->has_detached; i++)
        make_private(self, &self->by_offset.items[i]);
    self->has_detached = true;
    pthread_mutex_unlock(&self->mutex);
}
