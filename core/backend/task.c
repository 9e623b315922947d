#include "task.h"

static bool collect_fences(batch *batch, roundel_task *task)
{
    roundel_fence **fences =
        batch_allocate(batch, FENCE_COUNT, batch->length * sizeof(roundel_fence *));

    if (fences == NULL)
        return false;
    task->fences = fences;
    EACH_REQUEST (batch) {
        for (int i = 0; i < FENCE_COUNT; i++) {
            if (each->device.fences[i] != NULL)
                fences[task->fence_count++] = each->device.fences[i];
        }
    }
    return true;
}

bool task_describe(roundel_task *task, batch *batch, roundel_collective collective)
{
    const op_params *params = batch_params(batch);
    const team *team = batch->team;

    *task = (roundel_task){
        .struct_size = sizeof *task,
        .collective = collective,
        .team = batch->requests.head->key.scope,
        .members = team->members,
        .member_count = team->size,
        .own = team->index,
        .root = MAX(find_rank(team->members, team->size, params->root), 0),
        .dtype = params->dtype,
        .wire_dtype = params->wire_dtype,
        .reduction = params->reduction,
        .prescale = params->prescale,
        .postscale = params->postscale,
        .workspace = batch->requests.head->device.workspace,
    };
    return params->memory == ROUNDEL_MEMORY_HOST || collect_fences(batch, task);
}
