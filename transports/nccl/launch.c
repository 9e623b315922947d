#include "launch.h"

#include "blocking.h"

#ifndef ROUND_BYTES
/* A test lowers it, so that small tensors take many rounds. */
#define ROUND_BYTES ROUNDEL_WORKSPACE_BYTES
#endif

roundel_status launcher_init(launcher *self, const cuda_device *device, worker *worker,
                             watchdog *watchdog, in_flight *in_flight, roundel_fault *fault)
{
    cuda_scope scope;

    *self = (launcher){device, worker, watchdog, in_flight, .workspace.device = device};

    roundel_status status = cuda_device_enter(device, &scope, fault);
    if (status == ROUNDEL_OK)
        status = packer_init(&self->packer, device, fault);
    cuda_device_leave(&scope);
    return status;
}

void launcher_free(launcher *self)
{
    workspace_free(&self->workspace);
    plan_free(&self->plan);
}

/* The first plan says how much scratch it needs, if any. */
static roundel_status plan_round(launcher *self, const roundel_task *task, plan_position start,
                                 roundel_fault *fault)
{
    char *memory;

    if (!plan_make(&self->plan, task, start, ROUND_BYTES, NULL))
        return fail_no_memory(fault);
    if (self->plan.scratch_used == 0)
        return ROUNDEL_OK;
    if (workspace_take(&self->workspace, task, self->plan.scratch_used, &memory, fault) !=
        ROUNDEL_OK)
        return fault->status;
    return plan_make(&self->plan, task, start, ROUND_BYTES, memory) ? ROUNDEL_OK
                                                                    : fail_no_memory(fault);
}

static nccl_result make_call(const call *it, const wire_format *how, ncclComm_t team,
                             CUstream stream)
{
    switch (it->collective) {
    case ROUNDEL_ALLREDUCE:
        return nccl.ncclAllReduce(it->from, it->to, it->count, how->type, how->op, team, stream);
    case ROUNDEL_REDUCE:
        return nccl.ncclReduce(it->from, it->to, it->count, how->type, how->op, it->member, team,
                               stream);
    case ROUNDEL_REDUCE_SCATTER:
        return nccl.ncclReduceScatter(it->from, it->to, it->count, how->type, how->op, team,
                                      stream);
    case ROUNDEL_ALLGATHER:
        return nccl.ncclAllGather(it->from, it->to, it->count, how->type, team, stream);
    case ROUNDEL_BROADCAST:
        return nccl.ncclBroadcast(it->from, it->to, it->count, how->type, it->member, team, stream);
    case ROUNDEL_SEND:
        return nccl.ncclSend(it->from, it->count, how->type, it->member, team, stream);
    default:
        return nccl.ncclRecv(it->to, it->count, how->type, it->member, team, stream);
    }
}

static bool is_accepted(nccl_result result)
{
    return result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS;
}

/* Until the group has taken effect, its kernels are not on the stream, and nothing may follow them.
 * A first call of its kind connects the ranks, so it has the time for setting up. */
static roundel_status launch_calls(launcher *self, ncclComm_t team, roundel_fault *fault)
{
    const plan *plan = &self->plan;

    if (plan->calls.count == 0)
        return ROUNDEL_OK;

    worker_unlock_subject(self->worker);
    nccl_result result = nccl.ncclGroupStart();
    for (size_t i = 0; i < plan->calls.count && is_accepted(result); i++)
        result = make_call(&plan->calls.items[i], &plan->wire_format, team, self->device->stream);

    nccl_result ended = nccl.ncclGroupEnd();
    if (is_accepted(result))
        result = ended;

    roundel_status status = watchdog_await_call(self->watchdog, team, result, "an NCCL collective",
                                                LIMIT_START_TIMEOUT, fault);
    return end_blocking_call(self->worker, status, fault);
}

static roundel_status launch_round(launcher *self, ncclComm_t team, roundel_fault *fault)
{
    const plan *plan = &self->plan;
    CUstream stream = self->device->stream;

    if (packer_launch(&self->packer, &plan->wire_format.pack, &plan->packs, stream, fault) !=
            ROUNDEL_OK ||
        launch_calls(self, team, fault) != ROUNDEL_OK ||
        packer_launch(&self->packer, &plan->wire_format.unpack, &plan->unpacks, stream, fault) !=
            ROUNDEL_OK)
        return fault->status;
    workspace_end_round(&self->workspace);
    return ROUNDEL_OK;
}

roundel_status launcher_launch(launcher *self, const roundel_task *task, ncclComm_t team,
                               roundel_fault *fault)
{
    if (in_flight_begin(self->in_flight, self->device->stream, fault) != ROUNDEL_OK)
        return fault->status;
    for (plan_position at = {0}; at.column < task->width; at = self->plan.end) {
        if (plan_round(self, task, at, fault) != ROUNDEL_OK ||
            launch_round(self, team, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return in_flight_end(self->in_flight, self->device->stream, fault);
}
