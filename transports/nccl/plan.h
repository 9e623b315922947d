/* A task as what goes on the stream, in rounds: moves that pack, one group of NCCL calls, and moves
 * that unpack. It is pure, and keeps no pointer to the task.
 *
 * Every member makes the same calls with the same counts, so those depend on sizes alone. A round
 * holds as much as all members have to pack, up to a limit. Each member then decides for itself
 * whether a call gets a tensor's own memory or the scratch, so one that lacks a buffer or has a
 * misaligned one may need more than the limit. */
#ifndef TRANSPORTS_NCCL_PLAN_H
#define TRANSPORTS_NCCL_PLAN_H

#include "packer.h"
#include "wire_format.h"

typedef struct call {
    /* A send or a receive, or else the task's collective or a broadcast. */
    roundel_collective collective;
    const void *from;
    void *to;
    size_t count;
    /* The root or the peer. */
    int member;
} call;

/* Part of one tensor: the same bytes of each of its rows, as far as the row has them. */
typedef struct slice {
    size_t column;
    int64_t offset;
    int64_t length;
} slice;

/* Where a round begins. The first begins at zeros, and the last ends at the task's width. */
typedef struct plan_position {
    size_t column;
    int64_t offset;
} plan_position;

typedef struct plan {
    wire_format wire_format;
    move_list packs;
    ARRAY(call) calls;
    move_list unpacks;
    plan_position end;

    size_t scratch_used;
    ARRAY(slice) small_slices;
} plan;

/* Plans one round. Without `scratch`, a plan that uses any is good only for learning how much.
 * False if memory ran out. */
bool plan_make(plan *self, const roundel_task *task, plan_position start, size_t limit,
               char *scratch);
void plan_free(plan *self);

#endif
