/* Puts a task on the stream, without waiting for the device. */
#include <stdlib.h>

#include "clock.h"
#include "macros.h"
#include "state.h"

/* It grows in large steps, in stream order: cudaFree would wait for the whole device. */
static roundel_status make_plan(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    nccl *self = link->nccl;

    if (!plan_make(&self->plan, task, self->scratch, self->scratch_bytes))
        return fail_no_memory(fault);
    if (self->plan.scratch_used <= self->scratch_bytes)
        return ROUNDEL_OK;

    size_t bytes = ROUND_UP(self->plan.scratch_used, (size_t)4 << 20);
    if (self->scratch != NULL &&
        CUDA(fault, cudaFreeAsync, self->scratch, link->stream) != ROUNDEL_OK)
        return fault->status;
    link->footprint -= self->scratch_bytes;
    self->scratch = NULL;
    self->scratch_bytes = 0;
    if (CUDA(fault, cudaMallocAsync, (void **)&self->scratch, bytes, link->stream) != ROUNDEL_OK)
        return fault->status;
    link->footprint += bytes;
    self->scratch_bytes = bytes;
    return make_plan(link, task, fault);
}

static roundel_status launch_list(const roundel_link *link, const conversion *how, move_list *list,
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
        if (cuda_check(launch_moves(how, moves, count, tiles, link->stream), "the packing kernel",
                       fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static ncclResult_t make_call(const call *it, const recipe *how, ncclComm_t team,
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

/* Until the group has settled, its kernels are not on the stream, and nothing may follow them. A
 * first call of its kind connects the ranks, so it has the time for setting up. */
static roundel_status launch_calls(roundel_link *link, ncclComm_t team, roundel_fault *fault)
{
    const plan *plan = &link->nccl->plan;

    if (plan->calls.count == 0)
        return ROUNDEL_OK;

    worker_let_go(&link->worker);
    ncclResult_t result = ncclGroupStart();
    for (size_t i = 0; i < plan->calls.count && (result == ncclSuccess || result == ncclInProgress);
         i++)
        result = make_call(&plan->calls.items[i], &plan->recipe, team, link->stream);

    ncclResult_t ended = ncclGroupEnd();
    result = result == ncclSuccess || result == ncclInProgress ? ended : result;
    return nccl_come_back(link, nccl_settle(link, team, result, "an NCCL collective", true, fault),
                          fault);
}

/* Leaves one at the head of the spares. */
static roundel_status prepare_flight(nccl *self, roundel_fault *fault)
{
    if (self->spare_flights != NULL)
        return ROUNDEL_OK;

    flight *made = self->spare_flights = calloc(1, sizeof *made);
    if (made == NULL)
        return fail_no_memory(fault);
    if (CUDA(fault, cudaEventCreateWithFlags, &made->begun, cudaEventDisableTiming) != ROUNDEL_OK)
        return fault->status;
    return CUDA(fault, cudaEventCreateWithFlags, &made->ended, cudaEventDisableTiming);
}

static roundel_status enqueue(roundel_link *link, const roundel_task *task, ncclComm_t team,
                              flight *own, roundel_fault *fault)
{
    plan *plan = &link->nccl->plan;

    if (make_plan(link, task, fault) != ROUNDEL_OK ||
        CUDA(fault, cudaEventRecord, own->begun, link->stream) != ROUNDEL_OK ||
        launch_list(link, &plan->recipe.pack, &plan->packs, fault) != ROUNDEL_OK ||
        launch_calls(link, team, fault) != ROUNDEL_OK ||
        launch_list(link, &plan->recipe.unpack, &plan->unpacks, fault) != ROUNDEL_OK)
        return fault->status;
    return CUDA(fault, cudaEventRecord, own->ended, link->stream);
}

static roundel_status launch(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    nccl *self = link->nccl;
    ncclComm_t team;

    if (cuda_begin(link, task, fault) != ROUNDEL_OK ||
        nccl_meet(link, task, &team, fault) != ROUNDEL_OK ||
        prepare_flight(self, fault) != ROUNDEL_OK)
        return fault->status;

    flight *own = self->spare_flights;
    self->spare_flights = own->next;
    if (enqueue(link, task, team, own, fault) != ROUNDEL_OK) {
        own->next = self->spare_flights;
        self->spare_flights = own;
        return fault->status;
    }

    own->next = NULL;
    own->number = ++self->launched;
    if (self->oldest == NULL)
        self->oldest_since = clock_now();
    pthread_mutex_lock(&link->mutex);
    *(self->oldest != NULL ? &self->newest->next : &self->oldest) = own;
    self->newest = own;
    pthread_mutex_unlock(&link->mutex);
    return ROUNDEL_OK;
}

roundel_status nccl_launch(roundel_link *link, void *subject, roundel_fault *fault)
{
    if (!link->nccl->has_failed && launch(link, subject, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    worker_let_go(&link->worker);
    return nccl_come_back(link, nccl_give_up(link, fault), fault);
}
