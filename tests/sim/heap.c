#include "heap.h"

#include <malloc.h>

#include "check.h"
#include "macros.h"

/* The names that the linker's --wrap gives to a function and to its stand-in. */
#define WRAP(result, name, ...)                                                                    \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name);                                      \
    result metered_##name(__VA_ARGS__) __asm__("__wrap_" #name)

WRAP(void *, malloc, size_t bytes);
WRAP(void *, calloc, size_t count, size_t item_bytes);
WRAP(void *, realloc, void *memory, size_t bytes);
WRAP(void *, aligned_alloc, size_t alignment, size_t bytes);
WRAP(void, free, void *memory);

static meter *current;

meter *heap_charge(meter *owner)
{
    meter *before = current;

    current = owner;
    return before;
}

static void *charge(void *memory, int sign)
{
    if (current != NULL && memory != NULL) {
        current->bytes += sign * (int64_t)malloc_usable_size(memory);
        current->peak = MAX(current->peak, current->bytes);
    }
    return memory;
}

static void *granted(void *memory)
{
    require(memory != NULL, "simulator", "this machine is out of memory");
    return memory;
}

void *metered_malloc(size_t bytes)
{
    return charge(real_malloc(bytes), 1);
}

void *metered_calloc(size_t count, size_t item_bytes)
{
    return charge(real_calloc(count, item_bytes), 1);
}

void *metered_realloc(void *memory, size_t bytes)
{
    return charge(granted(real_realloc(charge(memory, -1), bytes)), 1);
}

void *metered_aligned_alloc(size_t alignment, size_t bytes)
{
    return charge(real_aligned_alloc(alignment, bytes), 1);
}

void metered_free(void *memory)
{
    real_free(charge(memory, -1));
}

void *heap_take(size_t count, size_t item_bytes)
{
    return granted(real_calloc(MAX(count, 1), MAX(item_bytes, 1)));
}

void heap_return(void *memory)
{
    real_free(memory);
}
