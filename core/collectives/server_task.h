/* What rank 0 sends a reduction server ahead of each pass that the server has a share of. */
#ifndef COLLECTIVES_SERVER_TASK_H
#define COLLECTIVES_SERVER_TASK_H

#include "model/signature.h"
#include "model/span.h"
#include "schedule/shares.h"

/* It travels as it is, on the channel of the pass's lane. */
typedef struct server_task {
    op_params params;
    span units;
    uint64_t tick_bytes;
    server_share share;
} server_task;

#endif
