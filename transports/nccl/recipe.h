/* How a task's elements are packed, reduced by NCCL, and unpacked. */
#ifndef NCCL_RECIPE_H
#define NCCL_RECIPE_H

#include <nccl.h>
#include <roundel/transport.h>

#include "cuda/moves.h"

typedef struct recipe {
    /* Each is from FORMAT_BYTES if it only copies. */
    conversion pack;
    conversion unpack;
    ncclDataType_t type;
    ncclRedOp_t op;
    /* An element's bytes in a tensor, and as NCCL sees it. */
    int64_t element_bytes;
    int64_t wire_bytes;
} recipe;

int recipe_exists(const roundel_task *task);
recipe recipe_for(const roundel_task *task);

#endif
