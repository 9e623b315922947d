/* Finds the names with the most bytes in fixed memory, after Misra and Gries: when the table is
 * full, every weight drops by the median, and the names that have none left make room. So a name
 * with more than a 4,000th of all bytes is never lost, and up to 8,192 names are counted exactly.
 */
#ifndef REPORT_TENSORS_H
#define REPORT_TENSORS_H

#include <stdbool.h>
#include <stdint.h>

#include "format.h"

/* Sums over all ranks. */
typedef struct tensor {
    short_name name;
    uint64_t hash;
    double weight;
    double bytes;
    double count;
} tensor;

typedef struct tensors {
    tensor *items;
    size_t count;
    /* This hash table holds an index into `items` plus one, or 0 for a free slot. */
    uint16_t *slots;
} tensors;

/* Returns false if memory ran out; free it either way. */
bool tensors_init(tensors *self);
void tensors_free(tensors *self);

/* The hash is of the whole name. It counts `times` operations of `bytes` each. */
void tensors_add(tensors *self, const short_name *name, uint64_t hash, double bytes, double times);

/* Puts the most bytes first. Nothing can be added after that. */
void tensors_sort(tensors *self);

#endif
