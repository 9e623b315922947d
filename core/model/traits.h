/* Names and sizes for the public enumerations. A value must be valid unless it says otherwise. */
#ifndef MODEL_TRAITS_H
#define MODEL_TRAITS_H

#include <roundel/roundel.h>

#include <stdbool.h>

/* The operations behind the functions for process sets. */
#define COLLECTIVE_ADD_SET ((roundel_collective)30)
#define COLLECTIVE_REMOVE_SET ((roundel_collective)31)

/* One past the highest value of each. */
enum {
    COLLECTIVE_LIMIT = COLLECTIVE_REMOVE_SET + 1,
    DTYPE_LIMIT = ROUNDEL_BOOL + 1,
    REDUCTION_LIMIT = ROUNDEL_ADASUM + 1
};

typedef struct collective_traits {
    const char *name;
    bool has_tensor;
    bool reduces;
    bool has_root;
    bool has_peer;
    /* Its output has another number of rows than its input, and may come from an allocator. */
    bool reshapes;
    /* Ranks may give different numbers of rows. */
    bool ragged;
    bool fuses;
    bool changes_sets;
} collective_traits;

extern const collective_traits collective_table[COLLECTIVE_LIMIT];

/* These three give NULL for a value that is not valid. */

static inline const collective_traits *collective_traits_of(roundel_collective collective)
{
    bool is_valid = (unsigned)collective < COLLECTIVE_LIMIT && collective_table[collective].name;

    return is_valid ? &collective_table[collective] : NULL;
}

const char *dtype_name(roundel_dtype dtype);
const char *reduction_name(roundel_reduction reduction);

static inline size_t dtype_bytes(roundel_dtype dtype)
{
#define BYTES(constant, value, name, bytes) [constant] = (bytes),
    static const unsigned char sizes[DTYPE_LIMIT] = {ROUNDEL_DTYPE_MAP(BYTES)};
#undef BYTES

    return sizes[dtype];
}

static inline bool dtype_is_float(roundel_dtype dtype)
{
    return dtype >= ROUNDEL_FLOAT16 && dtype <= ROUNDEL_FLOAT64;
}

static inline bool reduction_adds(roundel_reduction reduction)
{
    return reduction == ROUNDEL_SUM || reduction == ROUNDEL_AVERAGE;
}

typedef enum algorithm {
    ALGORITHM_AUTO,
    ALGORITHM_LATENCY,
    ALGORITHM_BANDWIDTH,
    ALGORITHM_RING,
    /* These two are options only. Schedules see them as ALGORITHM_AUTO. */
    ALGORITHM_TREE,
    ALGORITHM_NATIVE
} algorithm;

/* Indexed by algorithm, and ending in NULL. */
extern const char *const algorithm_names[];

#endif
