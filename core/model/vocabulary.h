/* Names and sizes for the public enumerations. A value must be valid unless it says otherwise. */
#ifndef MODEL_VOCABULARY_H
#define MODEL_VOCABULARY_H

#include <roundel/roundel.h>

#include <stdbool.h>

/* One past the highest value of each. */
enum {
    COLLECTIVE_LIMIT = ROUNDEL_BARRIER + 1,
    DTYPE_LIMIT = ROUNDEL_BOOL + 1,
    REDUCTION_LIMIT = ROUNDEL_PRODUCT + 1
};

/* Which of an operation's fields a collective looks at. */
typedef struct collective_traits {
    const char *name;
    bool has_tensor;
    bool reduces;
    bool has_root;
} collective_traits;

/* Each gives NULL for a value that is not valid. */
const collective_traits *collective_traits_of(roundel_collective collective);
const char *dtype_name(roundel_dtype dtype);
const char *reduction_name(roundel_reduction reduction);

size_t dtype_bytes(roundel_dtype dtype);

typedef enum algorithm {
    ALGORITHM_AUTO,
    ALGORITHM_LATENCY,
    ALGORITHM_BANDWIDTH,
    ALGORITHM_RING,
    ALGORITHM_LIMIT
} algorithm;

/* Indexed by algorithm, and ending in NULL. */
extern const char *const algorithm_names[];

#endif
