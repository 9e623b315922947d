/* How a task's elements are packed, reduced by NCCL, and unpacked. */
#ifndef NCCL_WIRE_FORMAT_H
#define NCCL_WIRE_FORMAT_H

#include "library.h"
#include "moves.h"

typedef struct wire_format {
    /* Each is from FORMAT_BYTES if it only copies. */
    conversion pack;
    conversion unpack;
    nccl_type type;
    nccl_op op;
    /* An element's bytes in a tensor, and as NCCL sees it. */
    int64_t element_bytes;
    int64_t wire_bytes;
} wire_format;

/* Says whether NCCL can run the task. Only such a task has a format. */
int wire_format_exists(const roundel_task *task);
wire_format wire_format_for(const roundel_task *task);

#endif
