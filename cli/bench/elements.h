/* Element types and reductions, with conversions independent of the kernels under test. */
#ifndef CLI_BENCH_ELEMENTS_H
#define CLI_BENCH_ELEMENTS_H

#include <stdbool.h>

#include <roundel/roundel.h>

typedef struct element_type {
    roundel_dtype dtype;
    const char *name;
    size_t bytes;
} element_type;

typedef struct element_reduction {
    roundel_reduction reduction;
    const char *name;
} element_reduction;

/* These return the entries from index 0 up, and then NULL. */
const element_type *element_type_at(size_t index);
const element_reduction *element_reduction_at(size_t index);

const element_type *element_type_of(roundel_dtype dtype);

bool element_is_signed(const element_type *type);
bool element_is_floating(const element_type *type);

/* The type holds every whole number up to this one, and so does a double. */
int64_t element_exact_limit(const element_type *type);

/* `value` must be zero or a normal number in the type's range. Excess precision is cut off. */
void element_store(const element_type *type, double value, void *element);
double element_load(const element_type *type, const void *element);

#endif
