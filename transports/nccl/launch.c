#include "launch.h"

#include "blocking.h"
#include "macros.h"

void launcher_init(launcher *self, const cuda_device *device, worker *worker, watchdog *watchdog,
                   in_flight *in_flight)
{
    *self = (launcher){
        .device = device, .worker = worker, .watchdog = watchdog, .in_flight = in_flight};
}

void launcher_free(launcher *self)
{
    if (self->scratch != NULL)
        (void)cudaFreeAsync(self->scratch, self->device->stream);
    plan_free(&self->plan);
}

/* The scratch grows in large steps and in stream order, as cudaFree would wait for the whole
 * device. */
static roundel_status make_plan(launcher *self, const roundel_task *task, roundel_fault *fault)
{
    if (!plan_make(&self->plan, task, self->scratch, self->scratch_bytes))
        return fail_no_memory(fault);
    if (self->plan.scratch_used <= self->scratch_bytes)
        return ROUNDEL_OK;

    size_t bytes = ROUND_UP(self->plan.scratch_used, (size_t)4 << 20);
    if (self->scratch != NULL &&
        CUDA(fault, cudaFreeAsync, self->scratch, self->device->stream) != ROUNDEL_OK)
        return fault->status;
    self->scratch = NULL;
    self->scratch_bytes = 0;
    if (CUDA(fault, cudaMallocAsync, (void **)&self->scratch, bytes, self->device->stream) !=
        ROUNDEL_OK)
        return fault->status;
    self->scratch_bytes = bytes;
    return make_plan(self, task, fault);
}

static roundel_status launch_move_list(const launcher *self, const conversion *how, move_list *list,
                                       roundel_fault *fault)
{
    for (size_t first = 0; first < list->count; first += MOST_MOVES) {
        int count = (int)MIN(list->count - first, MOST_MOVES);
        move *moves = &list->items[first];
        int64_t tiles = 0;

        for (int i = 0; i < count; i++) {
            moves[i].first_tile = tiles;
            tiles += tiles_for(how, moves[i].count);
        }
        if (cuda_check(launch_moves(how, moves, count, tiles, self->device->stream),
                       "the packing kernel", fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static ncclResult_t make_call(const call *it, const wire_format *how, ncclComm_t team,
                              cudaStream_t stream)
{
    switch (it->collective) {
    case ROUNDEL_ALLREDUCE:
        return ncclAllReduce(it->from, it->to, it->count, how->type, how->op, team, stream);
    case ROUNDEL_REDUCE:
        return ncclReduce(it->from, it->to, it->count, how->type, how->op, it->member, team,
                          stream);
    case ROUNDEL_REDUCE_SCATTER:
        return ncclReduceScatter(it->from, it->to, it->count, how->type, how->op, team, stream);
    case ROUNDEL_ALLGATHER:
        return ncclAllGather(it->from, it->to, it->count, how->type, team, stream);
    case ROUNDEL_BROADCAST:
        return ncclBroadcast(it->from, it->to, it->count, how->type, it->member, team, stream);
    case ROUNDEL_SEND:
        return ncclSend(it->from, it->count, how->type, it->member, team, stream);
    default:
        return ncclRecv(it->to, it->count, how->type, it->member, team, stream);
    }
}

static bool is_accepted(ncclResult_t result)
{
    return result == ncclSuccess || result == ncclInProgress;
}

/* Until the group has taken effect, its kernels are not on the stream, and nothing may follow them.
 * A first call of its kind connects the ranks, so it has the time for setting up. */
static roundel_status launch_calls(launcher *self, ncclComm_t team, roundel_fault *fault)
{
    const plan *plan = &self->plan;

    if (plan->calls.count == 0)
        return ROUNDEL_OK;

    worker_unlock_subject(self->worker);
    ncclResult_t result = ncclGroupStart();
    for (size_t i = 0; i < plan->calls.count && is_accepted(result); i++)
        result = make_call(&plan->calls.items[i], &plan->wire_format, team, self->device->stream);

    ncclResult_t ended = ncclGroupEnd();
    if (is_accepted(result))
        result = ended;

    roundel_status status = watchdog_await_call(self->watchdog, team, result, "an NCCL collective",
                                                LIMIT_START_TIMEOUT, fault);
    return end_blocking_call(self->worker, status, fault);
}

roundel_status launcher_launch(launcher *self, const roundel_task *task, ncclComm_t team,
                               roundel_fault *fault)
{
    plan *plan = &self->plan;

    if (make_plan(self, task, fault) != ROUNDEL_OK ||
        in_flight_begin(self->in_flight, self->device->stream, fault) != ROUNDEL_OK ||
        launch_move_list(self, &plan->wire_format.pack, &plan->packs, fault) != ROUNDEL_OK ||
        launch_calls(self, team, fault) != ROUNDEL_OK ||
        launch_move_list(self, &plan->wire_format.unpack, &plan->unpacks, fault) != ROUNDEL_OK)
        return fault->status;
    return in_flight_end(self->in_flight, self->device->stream, fault);
}
