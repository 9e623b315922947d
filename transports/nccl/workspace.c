#include "workspace.h"

/* Some virtual GPUs have no pool. */
static roundel_status allocate(const workspace *self, workspace_block *out, size_t bytes,
                               roundel_fault *fault)
{
    CUdeviceptr address = 0;
    cuda_result code = cuda.cuMemAllocAsync(&address, bytes, self->device->stream);
    bool is_pooled = code != DRIVER_ERROR_NOT_SUPPORTED;
    roundel_status status = is_pooled ? cuda_check(code, "cuMemAllocAsync", fault)
                                      : CUDA(fault, cuMemAlloc, &address, bytes);

    if (status != ROUNDEL_OK)
        return fail(fault, status, "no %zu MiB of device memory to pack tensors in: %s",
                    bytes >> 20, fault->message);
    *out = (workspace_block){cuda_pointer(address), is_pooled};
    return ROUNDEL_OK;
}

static void release(const workspace *self, workspace_block *block)
{
    if (block->memory != NULL && block->is_pooled)
        (void)cuda.cuMemFreeAsync(cuda_address(block->memory), self->device->stream);
    else if (block->memory != NULL)
        (void)cuda.cuMemFree(cuda_address(block->memory));
    block->memory = NULL;
}

void workspace_free(workspace *self)
{
    release(self, &self->own);
    release(self, &self->extra);
}

roundel_status workspace_take(workspace *self, const roundel_task *task, size_t bytes, char **out,
                              roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    if (bytes > ROUNDEL_WORKSPACE_BYTES) {
        status = allocate(self, &self->extra, bytes, fault);
        *out = self->extra.memory;
    } else if (task->workspace != NULL) {
        *out = task->workspace;
    } else {
        if (self->own.memory == NULL)
            status = allocate(self, &self->own, ROUNDEL_WORKSPACE_BYTES, fault);
        self->held_bytes = self->own.memory != NULL ? ROUNDEL_WORKSPACE_BYTES : 0;
        *out = self->own.memory;
    }
    return status;
}

void workspace_end_round(workspace *self)
{
    release(self, &self->extra);
}
