/* A task as what goes on the stream: moves that pack, one group of NCCL calls, and moves that
 * unpack. It is pure, and keeps no pointer to the task.
 *
 * Every member makes the same calls with the same counts, so those depend on sizes alone. Each
 * member decides for itself whether a call gets a tensor's own memory or the scratch. */
#ifndef NCCL_PLAN_H
#define NCCL_PLAN_H

#include "array.h"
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

typedef ARRAY(move) move_list;

typedef struct plan {
    wire_format wire_format;
    move_list packs;
    ARRAY(call) calls;
    move_list unpacks;

    /* It has used this much. If that is more than there is, the plan is good for nothing else. */
    size_t scratch_used;
    ARRAY(size_t) small_columns;
} plan;

/* False if memory ran out. */
bool plan_make(plan *self, const roundel_task *task, char *scratch, size_t scratch_bytes);
void plan_free(plan *self);

#endif
