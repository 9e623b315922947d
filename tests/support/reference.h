/* Test data, and what reducing it must give. It shares no code with the library: it works on one
 * element at a time, by recursion, and rounds with the C library. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include <roundel/roundel.h>

#include <stdbool.h>

typedef enum value_kind {
    /* Floats of mixed magnitude, whose sum depends on its order. Integers of their full range. */
    MIXED,
    /* Small whole numbers, which give the same result in any order. */
    EXACT,
    /* Any bits at all, and often infinities, NaNs, signed zeros and subnormals. */
    HOSTILE
} value_kind;

/* Names a tensor's values on every rank. */
typedef struct sample {
    roundel_dtype dtype;
    value_kind value_kind;
    uint64_t seed;
    /* If set, it is a table with rows of `width`, of which a rank has about one in `rarity` that is
     * not zero. */
    int rarity;
    int64_t width;
} sample;

typedef struct reduction_spec {
    roundel_reduction reduction;
    double prescale;
    double postscale;
    /* The ranks that take part, in ascending order, and each one's host. NULL means 0 to count - 1,
     * and one host. */
    int count;
    const int *ranks;
    const int *hosts;
    /* Optional. Those of them that have joined, and so leave a gap in the tree. */
    const bool *joined;
    roundel_dtype wire_dtype;
} reduction_spec;

/* The next of a seeded sequence. */
uint64_t random_next(uint64_t *state);

size_t reference_bytes(roundel_dtype dtype);

/* Each writes the elements from position `first` on. */
void reference_fill(void *out, sample sample, int rank, int64_t first, int64_t count);
void reference_reduce(void *out, sample sample, const reduction_spec *reduction_spec, int64_t first,
                      int64_t count);

/* Reduces the given values, of which each member has `count`. NULL leaves a gap. */
void reference_combine(void *out, roundel_dtype dtype, const reduction_spec *reduction_spec,
                       const void *const *values, int64_t count);

/* Adds up a rank's rows in the order given, and rounds once. */
void reference_add_rows(void *out, roundel_dtype dtype, const void *rows, int64_t count,
                        int64_t width);

/* Lists the members host by host in `order`, and how many each host has in `sizes`. Returns the
 * number of hosts. */
int reference_hosts(const reduction_spec *reduction_spec, int *order, int *sizes);

/* How many of `count` leaves are in a tree's left half: the largest power of two that leaves
 * something for the right. */
int reference_left_leaves(int count);

/* An element of a floating-point tensor. */
double reference_real(roundel_dtype dtype, const void *values, int64_t position);

/* For float16 and bfloat16. */
double reference_from_short_float(roundel_dtype dtype, unsigned bits);
unsigned reference_to_short_float(roundel_dtype dtype, double value);

#endif
