/* An all-reduce whose inputs have all come to this rank by other means. */
#ifndef COLLECTIVES_GATHERED_H
#define COLLECTIVES_GATHERED_H

#include "kernels/kernels.h"
#include "model/request.h"

enum {
    MAX_GATHERED_RANKS = 128
};

/* For a request_is_plain_allreduce(). It gives the bits that any schedule would. */
void reduce_gathered(const kernel_set *kernels, const request *subject,
                     const char *const by_rank[]);

#endif
