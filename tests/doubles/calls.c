/* Checks NCCL's operations as they are called, and gathers them in groups. */
#include <stdlib.h>

#include "communicator.h"

static _Thread_local struct {
    int depth;
    launch *gathered;
    int collectives;
    ncclComm_t aborted;
} group;

/* Inside a group, the wait for the communicator's work is left to the group's end. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (comm == NULL)
        return ncclSuccess;

    begin_abort(comm);
    if (group.depth == 0) {
        finish_abort(comm);
        return ncclSuccess;
    }
    comm->next_aborted = group.aborted;
    group.aborted = comm;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    launch *work = group.gathered;

    REQUIRE(group.depth > 0, "ncclGroupEnd was called outside a group");
    if (--group.depth > 0)
        return ncclSuccess;
    for (; group.aborted != NULL; group.aborted = group.aborted->next_aborted)
        finish_abort(group.aborted);
    if (work == NULL)
        return ncclSuccess;

    ncclComm_t comm = work->comm;
    group.gathered = NULL;
    group.collectives = 0;
    if (enter(comm, __func__) == ncclSuccess)
        return leave(comm, submit(work));
    launch_free(work);
    return leave(comm, comm->error);
}

static void measure(call *self, ncclComm_t comm)
{
    const signature *what = &self->signature;
    size_t part = what->count * element_bytes(what->dtype);
    bool is_root = what->root == comm->rank;

    if (what->kind != RECEIVE && (what->kind != BROADCAST || is_root))
        self->input_bytes = what->kind == REDUCE_SCATTER ? part * (size_t)comm->size : part;
    if (what->kind != SEND && (what->kind != REDUCE || is_root))
        self->output_bytes = what->kind == ALL_GATHER ? part * (size_t)comm->size : part;
}

static void check_buffer(const call *self, const char *buffer, size_t bytes)
{
    const char *name = call_name(self->signature.kind);

    if (bytes == 0)
        return;
    REQUIRE(space_of(buffer) == SPACE_DEVICE, "%s was given memory that is not a device's", name);
    REQUIRE((uintptr_t)buffer % element_bytes(self->signature.dtype) == 0,
            "%s was given a buffer that is not aligned to its elements", name);
}

static void check_overlap(const call *self, int rank)
{
    call_kind kind = self->signature.kind;

    if (self->input_bytes == 0 || self->output_bytes == 0 ||
        self->input + self->input_bytes <= self->output ||
        self->output + self->output_bytes <= self->input)
        return;

    size_t into_output = kind == ALL_GATHER ? (size_t)rank * self->input_bytes : 0;
    size_t into_input = kind == REDUCE_SCATTER ? (size_t)rank * self->output_bytes : 0;
    REQUIRE(self->input + into_input == self->output + into_output,
            "%s was given buffers that overlap, and not in place", call_name(kind));
}

static void check(call *self, ncclComm_t comm, const queue *stream)
{
    const signature *what = &self->signature;
    const char *name = call_name(what->kind);

    REQUIRE(!comm->finalized && !comm->aborted, "%s came after the communicator's end", name);
    REQUIRE(element_bytes(what->dtype) > 0, "%s was given type %d", name, (int)what->dtype);
    REQUIRE(what->reduction <= ncclAvg, "%s was given reduction %d", name, (int)what->reduction);
    REQUIRE(what->root >= 0 && what->root < comm->size && self->peer >= 0 &&
                self->peer < comm->size,
            "%s names a rank outside the communicator's %d", name, comm->size);
    REQUIRE(stream_device(stream) == comm->device,
            "%s on device %d was given a stream of device %d", name, comm->device,
            stream_device(stream));
    measure(self, comm);
    check_buffer(self, self->input, self->input_bytes);
    check_buffer(self, self->output, self->output_bytes);
    check_overlap(self, comm->rank);
}

static void gather(call added, ncclComm_t comm, queue *stream)
{
    if (group.gathered == NULL) {
        group.gathered = zeroed(sizeof(launch));
        *group.gathered = (launch){.comm = comm, .stream = stream};
    }

    launch *work = group.gathered;
    REQUIRE(work->comm == comm && work->stream == stream,
            "a group has more than one communicator or stream, which the double cannot run");
    if ((work->count & (work->count - 1)) == 0) {
        call *grown = realloc(work->calls, (2 * (size_t)work->count + 1) * sizeof(call));

        REQUIRE(grown != NULL, "cannot list %d calls", work->count);
        work->calls = grown;
    }
    if (added.signature.kind < SEND)
        added.signature.place = group.collectives++;
    work->calls[work->count++] = added;
}

static ncclResult_t issue(signature what, int peer, const void *input, void *output,
                          ncclComm_t comm, cudaStream_t stream)
{
    call added = {what, peer, input, output, 0, 0};
    queue *target = stream_named(stream, call_name(what.kind));

    if (enter(comm, call_name(what.kind)) != ncclSuccess)
        return leave(comm, comm->error);
    check(&added, comm, target);
    counter_add(DOUBLE_UNSWITCHABLE_CALLS, what.reduction == ncclAvg || what.reduction == ncclProd);
    leave(comm, ncclSuccess);

    ncclGroupStart();
    gather(added, comm, target);
    return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    signature what = {count, ALL_REDUCE, datatype, .reduction = op};

    return issue(what, 0, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    signature what = {count, REDUCE, datatype, .reduction = op, .root = root};

    return issue(what, 0, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    signature what = {count, BROADCAST, datatype, .root = root};

    return issue(what, 0, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    signature what = {sendcount, ALL_GATHER, .dtype = datatype};

    return issue(what, 0, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    signature what = {recvcount, REDUCE_SCATTER, datatype, .reduction = op};

    return issue(what, 0, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return issue((signature){count, SEND, .dtype = datatype}, peer, sendbuff, NULL, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    signature what = {count, RECEIVE, .dtype = datatype};

    return issue(what, peer, NULL, recvbuff, comm, stream);
}
