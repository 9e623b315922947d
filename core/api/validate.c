#include "validate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "error.h"
#include "group.h"

#define invalid(fault, ...) fail(fault, ROUNDEL_ERROR_INVALID, __VA_ARGS__)

static roundel_status take_shape(request *out, const roundel_op *op, roundel_fault *fault)
{
    if (op->dimensions < 0 || op->dimensions > ROUNDEL_MAX_DIMENSIONS)
        return invalid(fault, "dimensions is %d; it must be from 0 to %d", op->dimensions,
                       ROUNDEL_MAX_DIMENSIONS);
    if (op->shape == NULL && op->dimensions > 0)
        return invalid(fault, "dimensions is %d, but shape is NULL", op->dimensions);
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

static roundel_status take_reduction(treatment *out, const roundel_op *op, roundel_fault *fault)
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
    return ROUNDEL_OK;
}

static roundel_status take_buffers(request *out, const roundel_op *op, bool reads_input,
                                   roundel_fault *fault)
{
    uintptr_t bytes = (uintptr_t)request_bytes(out);
    uintptr_t input = (uintptr_t)op->input;
    uintptr_t output = (uintptr_t)op->output;

    if (bytes > 0 && reads_input && op->input == NULL)
        return invalid(fault, "input is NULL");
    if (bytes > 0 && op->output == NULL)
        return invalid(fault, "output is NULL");
    if (reads_input && input != output && input < output + bytes && output < input + bytes)
        return invalid(fault, "input and output overlap; they must be the same or apart");
    out->input = op->input;
    out->output = op->output;
    return ROUNDEL_OK;
}

static roundel_status take_op(request *out, const roundel_op *op, int rank, int size,
                              roundel_fault *fault)
{
    const collective_traits *traits = collective_traits_of(op->collective);
    treatment *treatment = &out->signature.treatment;

    if (traits == NULL)
        return invalid(fault, "collective is %d, which is not a roundel_collective",
                       (int)op->collective);
    if (out->key.length > ROUNDEL_MAX_NAME_LENGTH)
        return invalid(fault, "name is longer than the limit of %d bytes", ROUNDEL_MAX_NAME_LENGTH);
    if (!traits->has_tensor)
        return ROUNDEL_OK;

    if (dtype_name(op->dtype) == NULL)
        return invalid(fault, "dtype is %d, which is not a roundel_dtype", (int)op->dtype);
    treatment->dtype = op->dtype;
    if (traits->has_root && (op->root < 0 || op->root >= size))
        return invalid(fault, "root is %d, but the ranks are 0 to %d", op->root, size - 1);
    treatment->root = traits->has_root ? op->root : 0;

    if (take_shape(out, op, fault) != ROUNDEL_OK ||
        (traits->reduces && take_reduction(treatment, op, fault) != ROUNDEL_OK))
        return fault->status;
    return take_buffers(out, op, op->collective != ROUNDEL_BROADCAST || op->root == rank, fault);
}

roundel_status request_from_op(request *out, const roundel_op *op, int rank, int size,
                               roundel_fault *fault)
{
    roundel_op adopted;

    if (adopt_struct(&adopted, sizeof adopted, SIZE_THROUGH(roundel_op, user), op, "roundel_op",
                     fault) != ROUNDEL_OK)
        return fault->status;

    const char *name = adopted.name != NULL ? adopted.name : "";
    *out = (request){
        .key = {name, strnlen(name, ROUNDEL_MAX_NAME_LENGTH + 1), 0},
        .signature = {{adopted.collective, ROUNDEL_UINT8, .prescale = 1, .postscale = 1},
                      .dimensions = 1,
                      .shape = &out->count},
        .callback = adopted.callback,
        .user = adopted.user,
    };
    if (take_op(out, &adopted, rank, size, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;

    char subject[sizeof(quoted) + 32];
    text described = TEXT_IN(subject);
    describe_operation(&described, adopted.collective, &out->key);
    return invalid(fault, "%s: %s", subject, fault->message);
}
