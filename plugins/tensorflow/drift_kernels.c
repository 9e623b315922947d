#include "drift_kernels.h"

#include <stdlib.h>
#include <string.h>

#include "drift.h"
#include "glue.h"

typedef struct pending_call {
    tf_context *context;
    done_storage done;
    tf_status *status;
    comparison *comparison;
    tf_tensor *mismatch;
} pending_call;

static void write_number(tf_context *context, int32_t number, tf_status *status)
{
    tf_tensor *output = tf_new_output(context, 0, NULL, 0, sizeof number, status);

    if (output != NULL) {
        memcpy(tf.TensorData(output), &number, sizeof number);
        tf.DeleteTensor(output);
    }
}

/* NULL with a status, also if it does not have that many bytes. */
static tf_tensor *get_input(tf_context *context, int index, size_t bytes, tf_status *status)
{
    tf_tensor *input = NULL;

    tf.GetInput(context, index, &input, status);
    if (input == NULL || tf.TensorByteSize(input) == bytes)
        return input;
    tf.DeleteTensor(input);
    tf.SetStatus(status, TF_INVALID_ARGUMENT, "roundel: a drift check's input has a wrong size");
    return NULL;
}

static bool copy_input(tf_context *context, void *out, size_t bytes, tf_status *status)
{
    tf_tensor *input = get_input(context, 0, bytes, status);

    if (input == NULL)
        return false;
    memcpy(out, tf.TensorData(input), bytes);
    tf.DeleteTensor(input);
    return true;
}

void compute_turn(void *kernel, tf_context *context)
{
    tf_status *status = tf.NewStatus();
    int32_t key;

    (void)kernel;
    if (copy_input(context, &key, sizeof key, status))
        write_number(context, drift_turn(key), status);
    if (tf_failed(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}

void report_drift(void *kernel, tf_context *context)
{
    tf_status *status = tf.NewStatus();
    char mismatch[DRIFT_MESSAGE_BYTES + 1] = "";

    (void)kernel;
    if (copy_input(context, mismatch, DRIFT_MESSAGE_BYTES, status) && mismatch[0] != '\0')
        tf_fail(status, code_from(ROUNDEL_ERROR_MISMATCH), mismatch);
    if (!tf_failed(status))
        write_number(context, 0, status);
    if (tf_failed(status))
        tf.OpKernelContext_Failure(context, status);
    tf.DeleteStatus(status);
}

void *create_comparing_kernel(tf_construction *construction)
{
    tf_status *status = tf.NewStatus();
    int32_t list_size;
    int32_t bytes = 0;

    tf.OpKernelConstruction_GetAttrSize(construction, "labels", &list_size, &bytes, status);

    char *labels = tf_failed(status) ? NULL : calloc((size_t)bytes + 1, 1);
    if (labels != NULL)
        tf.OpKernelConstruction_GetAttrString(construction, "labels", labels, (size_t)bytes,
                                              status);
    else if (!tf_failed(status))
        tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
    if (tf_failed(status))
        tf.OpKernelConstruction_Failure(construction, status);
    tf.DeleteStatus(status);
    return labels;
}

static void finish(pending_call *call)
{
    if (tf_failed(call->status))
        tf.OpKernelContext_Failure(call->context, call->status);
    tf.DeleteStatus(call->status);
    comparison_free(call->comparison);
    if (call->mismatch != NULL)
        tf.DeleteTensor(call->mismatch);
    done_call(&call->done);
}

static void on_complete(roundel_status status, const char *message, void *user)
{
    pending_call *call = user;

    if (status != ROUNDEL_OK)
        tf_fail(call->status, code_from(status), message);
    else
        (void)comparison_conclude(call->comparison, tf.TensorData(call->mismatch));
    finish(call);
    free(call);
}

/* False with a status. */
static bool submit(pending_call *call, const char *labels)
{
    drift_header header;
    roundel_op op;

    if (!copy_input(call->context, &header, sizeof header, call->status))
        return false;

    size_t count = (uint32_t)header.settings + (size_t)SAMPLED_VARIABLES * SAMPLE_WIDTH;
    tf_tensor *values = get_input(call->context, 1, count * sizeof(float), call->status);
    if (values == NULL)
        return false;
    call->comparison = comparison_begin(&header, tf.TensorData(values), labels, &op);
    tf.DeleteTensor(values);
    if (call->comparison == NULL)
        tf.SetStatus(call->status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
    else
        call->mismatch = tf_new_output(call->context, 0, &(int64_t){DRIFT_MESSAGE_BYTES}, 1,
                                       DRIFT_MESSAGE_BYTES, call->status);
    if (call->mismatch == NULL)
        return false;
    memset(tf.TensorData(call->mismatch), 0, DRIFT_MESSAGE_BYTES);

    op.blocking = 1;
    op.callback = on_complete;
    op.user = call;
    roundel_status status = runtime->submit(NULL, &op, 1, NULL, 0);
    if (status != ROUNDEL_OK)
        tf_fail(call->status, code_from(status), runtime->last_error());
    return status == ROUNDEL_OK;
}

void compare_replicas(void *kernel, tf_context *context, void *done)
{
    pending_call begun = {context, .status = tf.NewStatus()};
    pending_call *call = malloc(sizeof *call);

    if (call == NULL) {
        tf.SetStatus(begun.status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
        done_keep(&begun.done, done);
        finish(&begun);
        return;
    }
    *call = begun;
    done_keep(&call->done, done);
    if (!submit(call, kernel)) {
        finish(call);
        free(call);
    }
}
