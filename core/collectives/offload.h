/* Collectives that a transport runs, and tensors in a device's memory. Only the bulk lane has them,
 * since libraries such as MPI and NCCL need every rank to make its calls in one order. */
#ifndef COLLECTIVES_OFFLOAD_H
#define COLLECTIVES_OFFLOAD_H

#include "batch.h"
#include "options/options.h"

/* When the device's transport runs collectives. Otherwise its tensors go through host memory. */
typedef enum device_use {
    DEVICE_WHERE_POSSIBLE,
    DEVICE_ALWAYS,
    DEVICE_NEVER
} device_use;

/* What a team's members found out about their devices. */
typedef struct device_team {
    scope_id scope;
    /* Why the transport cannot serve them. Its status is ROUNDEL_OK if it can. */
    roundel_fault obstacle;
    roundel_card invitation;
} device_team;

typedef struct lent_arithmetic {
    roundel_arithmetic table;
    reducer reducer;
} lent_arithmetic;

typedef struct offload {
    const routes *routes;
    /* These two are the same on every rank. */
    bool is_native;
    device_use device_use;
    /* For warnings. May be NULL. */
    const options *options;

    ARRAY(device_team) teams;
    /* The device's tasks. */
    int64_t given;
    int64_t finished;

    /* For the batch that is running. */
    roundel_task task;
    lent_arithmetic arithmetic;
    ARRAY(piece) on_device;
    ARRAY(piece) on_host;
} offload;

void offload_free(offload *self);

/* The rest is false if memory ran out. The first two are in task.c. */

/* Describes the batch in the offload's task, but for its pieces. */
bool task_describe(batch *self, roundel_collective collective);
/* Leaves the collective to the batch's backend. The tables must last as long as the batch. */
bool task_give(batch *self, roundel_collective collective, const piece *inputs,
               const piece *outputs, size_t width);

/* In device.c. */
phase begin_on_device;
device_team *device_team_find(offload *self, scope_id scope);
/* What batch_result() gives for a result that belongs at `place`, which may have no data. */
bool device_result(batch *self, request *owner, piece place, char **out);

/* In staging.c: a device's batch by way of host memory. */
phase begin_staged;
/* Host memory, which is copied to `place` when the batch ends. NULL if there is none. */
char *stage_result(batch *self, piece place);

#endif
