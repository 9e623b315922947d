/* The core's own arithmetic, for a transport that reduces host memory. */
#ifndef BACKEND_ARITHMETIC_H
#define BACKEND_ARITHMETIC_H

#include "collectives/batch.h"

typedef struct host_arithmetic {
    /* It comes first, so that its functions can find the rest. */
    roundel_arithmetic table;
    reducer reducer;
} host_arithmetic;

void host_arithmetic_init(host_arithmetic *self, const batch *batch);

#endif
