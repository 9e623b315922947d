/* A run of elements, rows or bytes, and how a total is shared among members. */
#ifndef MODEL_SPAN_H
#define MODEL_SPAN_H

#include <stdint.h>

#include "macros.h"

typedef struct span {
    int64_t start;
    int64_t count;
} span;

/* Where member `index`'s share of `total` begins. The first `total % members` get one more. */
static inline int64_t share_start(int64_t total, int members, int index)
{
    return total / members * index + MIN(total % members, index);
}

static inline span share_of(int64_t total, int members, int index)
{
    int64_t start = share_start(total, members, index);

    return (span){start, share_start(total, members, index + 1) - start};
}

#endif
