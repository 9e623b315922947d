/* Counts the memory that each simulated rank holds, apart from the simulator's own. */
#ifndef SIM_HEAP_H
#define SIM_HEAP_H

#include <stddef.h>
#include <stdint.h>

typedef struct meter {
    int64_t bytes;
    int64_t peak;
} meter;

/* Charges malloc(), free() and their kin to `owner` from now on, or to nobody if it is NULL.
 * Returns the owner before. */
meter *heap_charge(meter *owner);

/* Zeroed memory that no rank pays for. Never NULL. */
void *heap_take(size_t count, size_t item_bytes) __attribute__((returns_nonnull));
/* For that, and for what the C library allocates on its own. */
void heap_return(void *memory);

#endif
