/* The temporary memory of the worker's collectives. It grows as needed and is kept between them. */
#ifndef MPI_SCRATCH_H
#define MPI_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct scratch {
    char *memory;
    /* Any thread may read it. */
    _Atomic size_t bytes;
    /* The caller fills these for the calls with a v or a w. Each has two items for each rank. */
    int *counts;
    int *displacements;
} scratch;

/* Takes a zeroed one, and returns false if memory ran out. scratch_free() follows either way. */
bool scratch_init(scratch *self, int ranks);
void scratch_free(scratch *self);

/* The content does not last from one call to the next. Returns NULL if memory ran out. */
char *scratch_reserve(scratch *self, int64_t bytes);

#endif
