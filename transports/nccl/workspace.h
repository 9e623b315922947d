/* Device memory for packing. A framework has usually taken all of the device's, so an operation can
 * bring a workspace from the framework's allocator. Only the worker calls these. */
#ifndef TRANSPORTS_NCCL_WORKSPACE_H
#define TRANSPORTS_NCCL_WORKSPACE_H

#include "cuda/device.h"

typedef struct workspace_block {
    char *memory;
    /* It came from the driver's pool, and so can be freed without waiting for the device. */
    bool is_pooled;
} workspace_block;

typedef struct workspace {
    const cuda_device *device;
    /* For tasks that bring no workspace. It is allocated once. */
    workspace_block own;
    /* For one round that needs more than a workspace. */
    workspace_block extra;
    /* Any thread may read it. */
    _Atomic size_t held_bytes;
} workspace;

void workspace_free(workspace *self);

/* At least `bytes`, for work that goes on the stream before workspace_end_round(). */
roundel_status workspace_take(workspace *self, const roundel_task *task, size_t bytes, char **out,
                              roundel_fault *fault);
void workspace_end_round(workspace *self);

#endif
