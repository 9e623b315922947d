#include "validate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "structs.h"

#define invalid(fault, ...) fail(fault, ROUNDEL_ERROR_INVALID, __VA_ARGS__)

static roundel_status take_shape(request *out, const roundel_op *op, roundel_fault *fault)
{
    if (op->dimensions < 0 || op->dimensions > ROUNDEL_MAX_DIMENSIONS)
        return invalid(fault, "dimensions is %d; it must be from 0 to %d", op->dimensions,
                       ROUNDEL_MAX_DIMENSIONS);
    if (op->shape == NULL && op->dimensions > 0)
        return invalid(fault, "dimensions is %d, but shape is NULL", op->dimensions);
    if (op->shape != NULL && op->dimensions == 0 && op->count != 1)
        return invalid(fault,
                       "shape is set, but dimensions is 0; for a scalar, set count to 1 too");
    if (op->shape != NULL && op->dimensions == 0 && traits_of(&out->signature)->reshapes)
        return invalid(fault, "a scalar has no rows; give it the shape [1]");
    if (op->count < 0)
        return invalid(fault, "count is %" PRId64 "; it cannot be negative", op->count);
    for (int i = 0; i < op->dimensions; i++) {
        if (op->shape[i] < 0)
            return invalid(fault, "shape[%d] is %" PRId64 "; it cannot be negative", i,
                           op->shape[i]);
    }

    out->count = op->count;
    if (op->shape != NULL) {
        out->signature.shape = op->shape;
        out->signature.dimensions = op->dimensions;
    }

    int64_t count = signature_count(&out->signature);
    if (count < 0)
        return invalid(fault, "the tensor is larger than the limit of %" PRId64 " TiB",
                       MAX_TENSOR_BYTES >> 40);
    if (op->count != 0 && op->count != count)
        return invalid(fault, "count is %" PRId64 ", but the shape has %" PRId64 " elements",
                       op->count, count);
    out->count = count;
    return ROUNDEL_OK;
}

static roundel_status take_reduction(op_params *out, const roundel_op *op, roundel_fault *fault)
{
    if (reduction_name(op->reduction) == NULL)
        return invalid(fault, "reduction is %d, which is not a roundel_reduction",
                       (int)op->reduction);
    if (!isfinite(op->prescale) || !isfinite(op->postscale))
        return invalid(fault, "prescale is %g and postscale is %g; both must be finite",
                       op->prescale, op->postscale);

    out->reduction = op->reduction;
    out->prescale = op->prescale != 0 ? op->prescale : 1;
    out->postscale = op->postscale != 0 ? op->postscale : 1;
    if (op->dtype == ROUNDEL_BOOL &&
        (op->reduction == ROUNDEL_AVERAGE || out->prescale != 1 || out->postscale != 1))
        return invalid(fault, "dtype bool cannot be averaged or scaled");
    if (op->reduction == ROUNDEL_ADASUM &&
        (op->collective != ROUNDEL_ALLREDUCE || !dtype_is_float(op->dtype)))
        return invalid(fault, "reduction adasum is for an allreduce of a floating-point dtype");
    if (op->collective == ROUNDEL_SPARSE_ALLREDUCE && !reduction_adds(op->reduction))
        return invalid(fault, "reduction is %s, but sparse rows can only be summed or averaged",
                       reduction_name(op->reduction));
    return ROUNDEL_OK;
}

static roundel_status take_wire_dtype(op_params *out, const roundel_op *op, roundel_fault *fault)
{
    if (op->wire_dtype == 0 || op->wire_dtype == op->dtype)
        return ROUNDEL_OK;
    if (op->wire_dtype != ROUNDEL_FLOAT16 && op->wire_dtype != ROUNDEL_BFLOAT16 &&
        op->wire_dtype != ROUNDEL_INT8)
        return invalid(fault, "wire_dtype must be float16, bfloat16, int8 or unset");
    if (!collective_traits_of(op->collective)->reduces ||
        op->collective == ROUNDEL_SPARSE_ALLREDUCE || op->dtype != ROUNDEL_FLOAT32 ||
        !reduction_adds(op->reduction))
        return invalid(fault, "wire_dtype is only for a dense sum or average of float32");
    out->wire_dtype = op->wire_dtype;
    return ROUNDEL_OK;
}

static roundel_status take_error_feedback(request *out, const roundel_op *op, roundel_fault *fault)
{
    if (op->error_feedback != 0 && out->signature.params.wire_dtype != ROUNDEL_INT8)
        return invalid(fault, "error_feedback is only for float32 whose wire_dtype is int8");
    if (op->error_feedback != 0 && out->key.length == 0)
        return invalid(fault, "error_feedback needs a name, under which the residual is kept");
    out->error_feedback = op->error_feedback;
    return ROUNDEL_OK;
}

static roundel_status take_skips_zero_rows(signature *out, const roundel_op *op,
                                           roundel_fault *fault)
{
    if (op->skips_zero_rows == 0)
        return ROUNDEL_OK;
    if (op->collective != ROUNDEL_ALLREDUCE || !reduction_adds(op->reduction))
        return invalid(fault, "skips_zero_rows is only for an allreduce that sums or averages");
    if (out->dimensions == 0)
        return invalid(fault, "it sets skips_zero_rows, but a scalar has no rows");
    /* Only the host can look for the rows. */
    out->params.skips_zero_rows = op->memory == ROUNDEL_MEMORY_HOST;
    return ROUNDEL_OK;
}

static roundel_status take_ranks(request *out, const roundel_op *op, int rank, int size,
                                 roundel_fault *fault)
{
    const collective_traits *traits = traits_of(&out->signature);
    op_params *params = &out->signature.params;

    if (traits->has_peer) {
        bool sends = op->collective == ROUNDEL_SEND;

        if (op->peer < 0 || op->peer >= size)
            return invalid(fault, "peer is %d, but the ranks are 0 to %d", op->peer, size - 1);
        if (op->peer == rank)
            return invalid(fault, "peer is %d, which is this rank itself", op->peer);
        params->root = sends ? rank : op->peer;
        out->key.scope = scope_of_pair(params->root, sends ? op->peer : rank);
        return ROUNDEL_OK;
    }

    if (op->process_set < 0)
        return invalid(fault, "process_set is %d, which is no set's id", op->process_set);
    out->key.scope = (scope_id)op->process_set;
    /* A bad root is found in negotiation, so that the other ranks hear of it. */
    params->root = traits->has_root ? op->root : 0;
    return ROUNDEL_OK;
}

static int64_t count_valid_indices(const roundel_op *op, int64_t rows)
{
    int64_t count = 0;

    while (count < rows && op->indices[count] >= 0 && op->indices[count] < op->table_rows)
        count++;
    return count;
}

/* What depends on the process set, such as the size of these outputs, is checked in negotiation. */
static roundel_status take_rows(request *out, const roundel_op *op, roundel_fault *fault)
{
    out->allocate = op->allocate;
    out->received_splits = op->received_splits;
    out->splits = op->splits;
    out->split_count = op->split_count;
    if (op->collective != ROUNDEL_SPARSE_ALLREDUCE)
        return ROUNDEL_OK;

    if (op->allocate == NULL)
        return invalid(fault, "allocate is NULL, and the result's size is not known beforehand");
    if (op->table_rows < 0)
        return invalid(fault, "table_rows is %" PRId64 "; it cannot be negative", op->table_rows);
    if (op->indices == NULL && out->signature.shape[0] > 0)
        return invalid(fault, "indices is NULL");
    out->indices = op->indices;
    out->valid_indices = count_valid_indices(op, out->signature.shape[0]);
    out->signature.table_rows = op->table_rows;
    return ROUNDEL_OK;
}

/* The request gets NULL for a buffer that this rank has no use for. */
static roundel_status take_buffers(request *out, const roundel_op *op, int rank,
                                   roundel_fault *fault)
{
    bool is_root = out->signature.params.root == rank;
    bool reads =
        is_root || (op->collective != ROUNDEL_BROADCAST && op->collective != ROUNDEL_RECEIVE);
    bool writes = op->collective != ROUNDEL_SEND && (is_root || op->collective != ROUNDEL_REDUCE);
    uintptr_t bytes = (uintptr_t)request_bytes(out);
    uintptr_t input = (uintptr_t)op->input;
    uintptr_t output = (uintptr_t)op->output;

    out->input = reads ? op->input : NULL;
    out->output = writes ? op->output : NULL;
    if (bytes > 0 && reads && op->input == NULL)
        return invalid(fault, "input is NULL");
    if (traits_of(&out->signature)->reshapes)
        return take_rows(out, op, fault);
    if (bytes > 0 && writes && op->output == NULL)
        return invalid(fault, "output is NULL");
    if (reads && writes && input != output && input < output + bytes && output < input + bytes)
        return invalid(fault, "input and output overlap; they must be the same or apart");
    return ROUNDEL_OK;
}

enum {
    CUDA_STREAM_PER_THREAD = 2,
    WORKSPACE_ALIGNMENT = 256
};

static roundel_status take_memory(request *out, const roundel_op *op, roundel_fault *fault)
{
    if (op->memory == ROUNDEL_MEMORY_HOST) {
        if (op->stream != NULL || op->ready_event != NULL || op->stream_ordered || op->device != 0)
            return invalid(fault, "it has a device, a stream or an event, but memory is host; set "
                                  "memory to ROUNDEL_MEMORY_CUDA");
        return ROUNDEL_OK;
    }
    if (op->memory != ROUNDEL_MEMORY_CUDA)
        return invalid(fault, "memory is %d, which is not a roundel_memory", (int)op->memory);

    if ((uintptr_t)op->workspace % WORKSPACE_ALIGNMENT != 0)
        return invalid(fault, "workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);

    /* That handle is another stream on the threads that run callbacks and allocators. */
    bool is_per_thread = (uintptr_t)op->stream == CUDA_STREAM_PER_THREAD;
    if (is_per_thread && op->allocate != NULL && !op->allocator_is_ordered)
        return invalid(fault,
                       "stream is cudaStreamPerThread, which the allocator's thread cannot "
                       "follow; give a stream that was created, or set allocator_is_ordered");

    /* Only the sequencer can give a device's work one order across all process sets. */
    out->ordered = false;
    out->signature.params.memory = op->memory;
    out->device = (device_state){.ordinal = op->device,
                                 .stream_ordered = op->stream_ordered != 0 && !is_per_thread,
                                 .allocator_is_ordered = op->allocator_is_ordered != 0,
                                 .stream = op->stream,
                                 .ready_event = op->ready_event,
                                 .workspace = op->workspace};
    return ROUNDEL_OK;
}

/* To ignore one would give another result than the caller meant. */
static const char *stray_field(const roundel_op *op, const collective_traits *traits)
{
    bool deals = op->collective == ROUNDEL_ALLTOALL;

    if (!traits->reduces && op->prescale != 0 && op->prescale != 1)
        return "prescale";
    if (!traits->reduces && op->postscale != 0 && op->postscale != 1)
        return "postscale";
    if (!traits->reshapes && op->allocate != NULL)
        return "allocate";
    if (!deals && (op->splits != NULL || op->split_count != 0))
        return "splits";
    if (!deals && op->collective != ROUNDEL_ALLGATHER && op->received_splits != NULL)
        return "received_splits";
    if (op->collective != ROUNDEL_SPARSE_ALLREDUCE && (op->indices != NULL || op->table_rows != 0))
        return "indices or table_rows";
    return NULL;
}

static roundel_status refuse_enumerator(const char *field, int value, roundel_fault *fault)
{
    if (value == 0)
        return invalid(fault, "%s is 0: it is not set, and has no default", field);
    return invalid(fault, "%s is %d, which is not a roundel_%s", field, value, field);
}

static roundel_status take_op(request *out, const roundel_op *op, int rank, int size,
                              roundel_fault *fault)
{
    const collective_traits *traits = collective_traits_of(op->collective);
    op_params *params = &out->signature.params;

    if (traits == NULL || traits->changes_sets)
        return refuse_enumerator("collective", (int)op->collective, fault);
    if (out->key.length > ROUNDEL_MAX_NAME_LENGTH)
        return invalid(fault, "name is longer than the limit of %d bytes", ROUNDEL_MAX_NAME_LENGTH);
    if (take_ranks(out, op, rank, size, fault) != ROUNDEL_OK)
        return fault->status;
    if (op->collective == ROUNDEL_PROBE && op->output == NULL)
        return invalid(fault, "output is NULL; it is the int that gets the sender");
    if (op->collective == ROUNDEL_PROBE && op->process_set != ROUNDEL_ALL_RANKS)
        return invalid(fault, "it sets process_set, but a send belongs to no set");
    if (op->collective == ROUNDEL_JOIN || op->collective == ROUNDEL_PROBE) {
        out->output = op->output;
        return ROUNDEL_OK;
    }

    /* In one order, ranks that each send before they receive would wait for each other. */
    out->ordered = op->ordered != 0 && !traits->has_peer;
    params->priority = out->ordered ? 0 : op->priority;
    if (!traits->has_tensor)
        return ROUNDEL_OK;

    if (dtype_name(op->dtype) == NULL)
        return refuse_enumerator("dtype", (int)op->dtype, fault);
    params->dtype = op->dtype;

    const char *stray = stray_field(op, traits);
    if (stray != NULL)
        return invalid(fault, "it sets %s, which this collective does not take", stray);
    if (take_memory(out, op, fault) != ROUNDEL_OK || take_shape(out, op, fault) != ROUNDEL_OK ||
        (traits->reduces && take_reduction(params, op, fault) != ROUNDEL_OK) ||
        take_wire_dtype(params, op, fault) != ROUNDEL_OK ||
        take_error_feedback(out, op, fault) != ROUNDEL_OK ||
        take_skips_zero_rows(&out->signature, op, fault) != ROUNDEL_OK)
        return fault->status;
    return take_buffers(out, op, rank, fault);
}

roundel_status request_from_op(request *out, const roundel_op *op, int rank, int size,
                               roundel_fault *fault)
{
    roundel_op adopted;

    if (op->struct_size != sizeof *op) {
        if (adopt_struct(&adopted, sizeof adopted, SIZE_THROUGH(roundel_op, user), op, "roundel_op",
                         fault) != ROUNDEL_OK)
            return fault->status;
        op = &adopted;
    }

    const char *name = op->name != NULL ? op->name : "";
    *out = (request){
        .key = {.name = name, .length = strnlen(name, ROUNDEL_MAX_NAME_LENGTH + 1)},
        .signature = {{op->collective, ROUNDEL_UINT8, .prescale = 1, .postscale = 1},
                      .dimensions = 1,
                      .shape = &out->count},
        .blocking = op->blocking != 0,
        .callback = op->callback,
        .user = op->user,
    };
    if (take_op(out, op, rank, size, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;

    char subject[sizeof(quoted) + 80];
    text described = TEXT_IN(subject);
    describe_operation(&described, op->collective, &out->key);
    return invalid(fault, "%s: %s", subject, fault->message);
}
