/* Device and pinned memory. A device address lies in a range that nothing can touch, and stands
 * for bytes that are kept elsewhere. No address is used twice, so a stale one is always caught. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

#define RANGE_BYTES ((size_t)1 << 38)
#define LARGEST_ALLOCATION ((size_t)1 << 33)

enum {
    /* What CUDA promises. */
    ALIGNMENT = 256
};

typedef struct block {
    handle handle;
    char *address;
    size_t bytes;
    int device;
    /* NULL until a stream has reached the allocation, and once one has reached the release. */
    char *contents;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *range;
static size_t range_used;
static struct sigaction earlier_action;
/* Those of the devices, by address. */
static block **blocks;
static size_t block_count;

static bool is_within(const void *pointer, const char *start, size_t bytes)
{
    return (uintptr_t)pointer - (uintptr_t)start < bytes;
}

static void on_fault(int number, siginfo_t *fault, void *context)
{
    static const char message[] = "double: the host touched device memory\n";

    (void)context;
    if (is_within(fault->si_addr, range, RANGE_BYTES) &&
        write(STDERR_FILENO, message, sizeof message - 1) > 0)
        _Exit(DOUBLE_EXIT_CODE);
    /* The fault comes again, for whoever had it before. */
    sigaction(number, &earlier_action, NULL);
}

__attribute__((constructor)) static void reserve_range(void)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};

    range = mmap(NULL, RANGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(range != MAP_FAILED && sigaction(SIGSEGV, &action, &earlier_action) == 0,
            "cannot reserve addresses for the devices");
}

static char *poisoned(size_t bytes)
{
    void *memory = memalign(ALIGNMENT, bytes);

    REQUIRE(memory != NULL, "cannot allocate %zu bytes", bytes);
    return memset(memory, POISON, bytes);
}

static block *find_locked(const void *pointer)
{
    size_t low = 0;

    if (!is_within(pointer, range, range_used)) {
        block *each = handle_newest(HANDLE_PINNED_MEMORY);

        while (each != NULL && !(each->contents && is_within(pointer, each->address, each->bytes)))
            each = (block *)each->handle.older;
        return each;
    }
    for (size_t high = block_count; high - low > 1;) {
        size_t middle = (low + high) / 2;

        if (blocks[middle]->address <= (const char *)pointer)
            low = middle;
        else
            high = middle;
    }
    return blocks[low];
}

static block *find(const void *pointer)
{
    pthread_mutex_lock(&lock);
    block *found = find_locked(pointer);
    pthread_mutex_unlock(&lock);
    return found;
}

space space_of(const void *pointer)
{
    if (is_within(pointer, range, RANGE_BYTES))
        return SPACE_DEVICE;
    return find(pointer) != NULL ? SPACE_PINNED : SPACE_PAGEABLE;
}

char *reach(const void *pointer, size_t bytes, int device, const char *call)
{
    pthread_mutex_lock(&lock);

    const block *home = find_locked(pointer);
    REQUIRE(home != NULL, "%s was given %p, which is neither device nor pinned memory", call,
            pointer);

    size_t offset = (size_t)((const char *)pointer - home->address);
    REQUIRE(offset <= home->bytes && bytes <= home->bytes - offset,
            "%s is out of bounds: %zu bytes at offset %zu of %zu", call, bytes, offset,
            home->bytes);
    REQUIRE(home->contents != NULL, "%s ran on memory that is freed or not yet allocated", call);
    REQUIRE(device == ANY_DEVICE || home->device == ANY_DEVICE || home->device == device,
            "%s on device %d was given memory of device %d", call, device, home->device);

    char *contents = home->contents + offset;
    pthread_mutex_unlock(&lock);
    return contents;
}

static block *new_device_block(size_t bytes, int device)
{
    block *self = handle_new(HANDLE_DEVICE_MEMORY, sizeof *self);

    pthread_mutex_lock(&lock);
    self->address = range + range_used;
    self->bytes = bytes;
    self->device = device;
    /* The gap keeps a pointer just past the end from being the next allocation's. */
    range_used += (bytes / ALIGNMENT + 2) * ALIGNMENT;
    REQUIRE(range_used < RANGE_BYTES, "the devices have run out of addresses");
    if ((block_count & (block_count - 1)) == 0) {
        block **grown = realloc(blocks, (2 * block_count + 1) * sizeof(block *));

        REQUIRE(grown != NULL, "cannot list %zu allocations", block_count);
        blocks = grown;
    }
    blocks[block_count++] = self;
    pthread_mutex_unlock(&lock);
    return self;
}

static void begin_life(void *argument)
{
    block *self = *(block **)argument;
    char *contents = poisoned(self->bytes);

    pthread_mutex_lock(&lock);
    self->contents = contents;
    pthread_mutex_unlock(&lock);
}

static void end_life(void *argument)
{
    block *self = *(block **)argument;

    pthread_mutex_lock(&lock);
    REQUIRE(self->contents != NULL, "memory was freed before its stream had allocated it");
    free(self->contents);
    self->contents = NULL;
    pthread_mutex_unlock(&lock);
}

static void on_stream(queue *stream, void (*run)(void *), block *self)
{
    block **argument = zeroed(sizeof(block *));

    *argument = self;
    stream_add(stream, run, argument);
}

/* At once, without a stream. */
static cudaError_t allocate(void **out, size_t bytes, queue *stream)
{
    *out = NULL;
    require_no_capture("an allocation");
    counter_add(DOUBLE_ALLOCATIONS, 1);
    if (bytes == 0 || bytes > LARGEST_ALLOCATION)
        return bytes == 0 ? cudaSuccess : failure(cudaErrorMemoryAllocation);

    block *self = new_device_block(bytes, stream ? stream_device(stream) : current_device());
    if (stream != NULL)
        on_stream(stream, begin_life, self);
    else
        begin_life(&self);
    *out = self->address;
    return cudaSuccess;
}

static cudaError_t release(void *pointer, handle_kind kind, queue *stream, const char *call)
{
    if (pointer == NULL)
        return cudaSuccess;

    block *self = find(pointer);
    REQUIRE(self != NULL && self->address == pointer, "%s was given no allocation", call);
    handle_release(self, kind, call);
    if (stream != NULL) {
        on_stream(stream, end_life, self);
    } else {
        /* CUDA waits too, which is how freeing can hang a program. */
        device_drain(self->device == ANY_DEVICE ? current_device() : self->device);
        end_life(&self);
    }
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    return allocate(devPtr, size, NULL);
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    return allocate(devPtr, size, stream_named(hStream, __func__));
}

cudaError_t cudaFree(void *devPtr)
{
    return release(devPtr, HANDLE_DEVICE_MEMORY, NULL, __func__);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    return release(devPtr, HANDLE_DEVICE_MEMORY, stream_named(hStream, __func__), __func__);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    (void)flags;
    *pHost = NULL;
    require_no_capture(__func__);
    counter_add(DOUBLE_ALLOCATIONS, 1);
    if (is_to_fail(__func__))
        return failure(cudaErrorMemoryAllocation);
    if (size == 0 || size > LARGEST_ALLOCATION)
        return size == 0 ? cudaSuccess : failure(cudaErrorMemoryAllocation);

    pthread_mutex_lock(&lock);
    block *self = handle_new(HANDLE_PINNED_MEMORY, sizeof *self);
    self->bytes = size;
    self->device = ANY_DEVICE;
    *pHost = self->address = self->contents = poisoned(size);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(ptr, HANDLE_PINNED_MEMORY, NULL, __func__);
}

struct cudaPointerAttributes attributes_of(const void *pointer)
{
    const block *home = find(pointer);

    if (home == NULL || !is_within(pointer, home->address, home->bytes) || home->handle.released)
        return (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};

    bool pinned = home->device == ANY_DEVICE;
    return (struct cudaPointerAttributes){.type =
                                              pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice,
                                          .device = pinned ? chosen_device() : home->device,
                                          .devicePointer = (void *)pointer,
                                          .hostPointer = pinned ? (void *)pointer : NULL};
}

/* Even this makes a context. */
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    (void)current_device();
    *attributes = attributes_of(ptr);
    return cudaSuccess;
}
