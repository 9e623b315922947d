#include "call.h"

#include <stdlib.h>
#include <string.h>

#include "glue.h"
#include "gpu.h"
#include "kernel.h"
#include "output_pool.h"
#include "text.h"

/* Where the ops that take one tensor have the rest. */
enum {
    SPLITS_INPUT = 1,
    INDICES_INPUT = 1,
    TABLE_ROWS_INPUT = 2,
    /* The received splits, or the indices. */
    SECOND_OUTPUT = 1,
    /* A sparse all-reduce has the most: three inputs and two outputs. */
    MAX_HELD = 5
};

typedef struct call call;

typedef struct slot {
    call *call;
    int index;
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
    size_t bytes;
    /* References that keep the memory alive. */
    tf_tensor *held[MAX_HELD];
    int held_count;
} slot;

/* After the submit only callbacks and allocators touch it, and they run one at a time. The one
 * exception is `unfinished`. */
struct call {
    tf_context *context;
    const kernel *node;
    done_storage done;
    /* The first failure. */
    tf_status *status;
    size_t count;
    /* Its operations, and the submit, which uses the kernel. That may be gone once this is done. */
    atomic_size_t unfinished;
    roundel_op *ops;
    slot slots[];
};

static void fail_call(call *self, tf_code code, const char *message)
{
    if (!tf_failed(self->status))
        tf_fail(self->status, code, message);
}

static void fail_tensor(call *self, tf_code code, const char *name, const char *cause)
{
    char message[1400];
    text out = TEXT_IN(message);

    text_add(&out, "%s (tensor %s)", cause, quote(name).string);
    fail_call(self, code, name[0] != '\0' ? message : cause);
}

static void finish(call *self)
{
    for (slot *each = self->slots; each < self->slots + self->count; each++) {
        while (each->held_count > 0)
            tf.DeleteTensor(each->held[--each->held_count]);
    }
    if (tf_failed(self->status))
        tf.OpKernelContext_Failure(self->context, self->status);
    tf.DeleteStatus(self->status);
    done_call(&self->done);
    free(self);
}

static void finish_part(call *self)
{
    if (--self->unfinished == 0)
        finish(self);
}

static void on_complete(roundel_status status, const char *message, void *user)
{
    call *self = ((slot *)user)->call;

    if (status != ROUNDEL_OK)
        fail_call(self, code_from(status), message);
    finish_part(self);
}

/* Each of these does nothing after a failure, and then gives NULL. */

static void *hold(slot *self, tf_tensor *tensor)
{
    if (tensor == NULL)
        return NULL;
    self->held[self->held_count++] = tensor;
    return tf.TensorData(tensor);
}

static tf_tensor *get_input(call *self, int index)
{
    tf_tensor *tensor = NULL;

    if (!tf_failed(self->status))
        tf.GetInput(self->context, index, &tensor, self->status);
    return tensor;
}

static void *new_output(slot *self, int index, const int64_t *shape, int dimensions, size_t bytes)
{
    call *call = self->call;

    if (tf_failed(call->status))
        return NULL;
    return hold(self, tf_new_output(call->context, index, shape, dimensions, bytes, call->status));
}

static void *allocate(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                      void *user)
{
    slot *self = user;
    int index = result == ROUNDEL_RESULT_VALUES ? self->index : SECOND_OUTPUT;
    void *memory = new_output(self, index, shape, dimensions, bytes);

    return tf_failed(self->call->status) ? NULL : memory;
}

static void describe(slot *self, roundel_op *op)
{
    tf_tensor *input = get_input(self->call, self->index);

    if (input == NULL)
        return;
    op->dtype = dtype_from_tf(tf.TensorType(input));
    op->count = tf.TensorElementCount(input);
    op->dimensions = tf.NumDims(input);
    op->shape = self->shape;
    for (int i = 0; i < op->dimensions && i < ROUNDEL_MAX_DIMENSIONS; i++)
        self->shape[i] = tf.Dim(input, i);
    self->bytes = tf.TensorByteSize(input);
    tf.DeleteTensor(input);

    if (op->dtype != ROUNDEL_FLOAT32)
        op->wire_dtype = 0;
    if (op->wire_dtype != ROUNDEL_INT8)
        op->error_feedback = 0;
    if (op->dtype == 0)
        fail_tensor(self->call, TF_INVALID_ARGUMENT, op->name,
                    "roundel: its dtype is not supported");
    if (op->dimensions > ROUNDEL_MAX_DIMENSIONS)
        fail_tensor(self->call, TF_INVALID_ARGUMENT, op->name,
                    "roundel: it has over 32 dimensions");
}

/* An input that nothing else refers to, as most gradients are, is reduced where it is. That is why
 * no reference to it may be held yet. TensorFlow tells whether it can be only by allocating if not,
 * so one run's answer has to stand for the later ones. */
static void *make_output(slot *self, const roundel_op *op)
{
    call *call = self->call;
    atomic_bool *is_shared = &call->node->input_is_shared[self->index];
    tf_tensor *output = NULL;
    int forwarded = -1;

    if (*is_shared && op->memory == ROUNDEL_MEMORY_HOST && !tf_failed(call->status))
        output = output_pool_make_output(call->context, self->index, self->shape, op->dimensions,
                                         self->bytes, call->status);
    if (output == NULL && !tf_failed(call->status)) {
        output =
            tf.ForwardInputOrAllocateOutput(call->context, &self->index, 1, self->index,
                                            self->shape, op->dimensions, &forwarded, call->status);
        *is_shared = forwarded < 0 && op->collective == ROUNDEL_ALLREDUCE;
    }
    return hold(self, output);
}

/* Returns a list of int64 from the host's memory, and its length. */
static const int64_t *take_list(slot *self, int index, int64_t *length)
{
    tf_tensor *list = get_input(self->call, index);

    *length = list != NULL ? tf.TensorElementCount(list) : 0;
    return hold(self, list);
}

static void take_splits(slot *self, roundel_op *op)
{
    roundel_place place = {.struct_size = sizeof place};
    roundel_status status = runtime->place(op->process_set, &place);
    int64_t members = place.set_size;
    int64_t length;

    if (status != ROUNDEL_OK)
        fail_tensor(self->call, code_from(status), op->name, runtime->last_error());

    const int64_t *splits = take_list(self, SPLITS_INPUT, &length);
    op->splits = length > 0 ? splits : NULL;
    op->split_count = length <= ROUNDEL_MAX_RANKS ? (int)length : ROUNDEL_MAX_RANKS + 1;
    op->received_splits =
        new_output(self, SECOND_OUTPUT, &members, 1, (size_t)members * sizeof(int64_t));
}

static void take_indices(slot *self, roundel_op *op)
{
    int64_t length;
    const int64_t *table_rows = take_list(self, TABLE_ROWS_INPUT, &length);

    op->table_rows = length == 1 ? *table_rows : -1;
    op->indices = take_list(self, INDICES_INPUT, &length);
    if (op->dimensions == 0 || length != self->shape[0])
        fail_tensor(self->call, TF_INVALID_ARGUMENT, op->name,
                    "roundel: its slices do not have one index each");
}

static void prepare(slot *self, roundel_op *op)
{
    op->callback = on_complete;
    op->user = self;
    if (op->collective == ROUNDEL_JOIN) {
        op->output = new_output(self, 0, NULL, 0, sizeof(int));
        return;
    }

    describe(self, op);
    if (op->collective == ROUNDEL_ALLREDUCE || op->collective == ROUNDEL_BROADCAST)
        op->output = make_output(self, op);
    else
        op->allocate = allocate;
    op->input = hold(self, get_input(self->call, self->index));
    if (op->collective == ROUNDEL_ALLTOALL)
        take_splits(self, op);
    if (op->collective == ROUNDEL_SPARSE_ALLREDUCE)
        take_indices(self, op);
}

static bool has_an_input_for_each_name(const kernel *node, tf_context *context)
{
    bool takes_list = node->op.collective != ROUNDEL_JOIN &&
                      node->op.collective != ROUNDEL_ALLTOALL &&
                      node->op.collective != ROUNDEL_SPARSE_ALLREDUCE;

    return node->count == (takes_list ? (size_t)tf.NumInputs(context) : 1);
}

static void start(call *self, kernel *node)
{
    const char *name = node->names;
    roundel_op common = node->op;
    size_t bytes = 0;

    if (common.memory == ROUNDEL_MEMORY_CUDA)
        gpu_describe(self->context, &common, self->status);
    if (!has_an_input_for_each_name(node, self->context))
        fail_call(self, TF_INVALID_ARGUMENT, "roundel: a name cannot have a zero byte in it");
    for (size_t i = 0; i < self->count; i++, name += strlen(name) + 1) {
        self->slots[i] = (slot){.call = self, .index = (int)i};
        self->ops[i] = common;
        self->ops[i].name = name;
        self->ops[i].skips_zero_rows = node->skips_zero_rows[i];
        prepare(&self->slots[i], &self->ops[i]);
        bytes += self->slots[i].bytes;
    }

    if (!tf_failed(self->status)) {
        roundel_status status =
            submit_for_kernel(self->ops, (int)self->count, bytes, &node->backoff);

        if (status == ROUNDEL_OK) {
            finish_part(self);
            return;
        }
        fail_tensor(self, code_from(status), status == ROUNDEL_ERROR_NOT_STARTED ? node->names : "",
                    runtime->last_error());
    }
    finish(self);
}

void call_start(void *kernel, tf_context *context, void *done)
{
    struct kernel *node = kernel;
    call *self = malloc(sizeof *self + node->count * (sizeof(slot) + sizeof(roundel_op)));
    call begun = {context, node, .status = tf.NewStatus()};

    if (self == NULL) {
        tf.SetStatus(begun.status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");
        tf.OpKernelContext_Failure(context, begun.status);
        tf.DeleteStatus(begun.status);
        done_keep(&begun.done, done);
        done_call(&begun.done);
        return;
    }
    *self = begun;
    self->count = node->count;
    self->unfinished = node->count + 1;
    self->ops = (roundel_op *)&self->slots[node->count];
    done_keep(&self->done, done);
    start(self, node);
}
