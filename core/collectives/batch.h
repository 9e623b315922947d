/* Turns a batch of fused requests into a pass over their memory. */
#ifndef COLLECTIVES_BATCH_H
#define COLLECTIVES_BATCH_H

#include "lane/transfer.h"
#include "model/request.h"
#include "model/team.h"

typedef struct batch {
    request *first;
    const team *team;
    const kernel_set *kernels;
    size_t tick_bytes;
} batch;

/* Fills in an empty pass. False if memory ran out. */
bool batch_lay_out(const batch *self, pass *out);

#endif
