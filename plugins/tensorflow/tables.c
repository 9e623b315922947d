#include "tables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VALUES_INPUT,
    LAYOUT_INPUT,
    NAME_INPUT,
    INPUT_COUNT
};

enum {
    LIST_OUTPUT,
    POSITIONS_OUTPUT,
    SPLITS_OUTPUT
};

/* One run of either op. Each makes a list whose length is known only afterwards. */
typedef struct run {
    tf_context *context;
    tf_status *status;
    roundel_table table;
    const int64_t *values;
    int64_t count;
    int64_t *list;
    int64_t length;
    int64_t *positions;
} run;

typedef roundel_status routine(run *self);

/* The context keeps the memory alive. */
static int64_t *new_vector(const run *self, int index, int64_t length)
{
    if (tf_failed(self->status))
        return NULL;

    tf_tensor *output = tf_new_output(self->context, index, &length, 1,
                                      (size_t)length * sizeof(int64_t), self->status);
    if (output == NULL)
        return NULL;

    int64_t *data = tf.TensorData(output);
    tf.DeleteTensor(output);
    return data;
}

static roundel_status route(run *self)
{
    int64_t *splits = new_vector(self, SPLITS_OUTPUT, self->table.members);
    roundel_status status = runtime->route_ids(&self->table, self->values, self->count, self->list,
                                               splits, self->positions);

    for (int i = 0; status == ROUNDEL_OK && i < self->table.members; i++)
        self->length += splits[i];
    return status;
}

static roundel_status merge(run *self)
{
    return runtime->merge_requests(&self->table, self->values, self->count, self->list,
                                   &self->length, self->positions);
}

static void run_on(run *self, tf_tensor *const inputs[], routine *body)
{
    const int64_t *layout = tf.TensorData(inputs[LAYOUT_INPUT]);
    char name[512];

    if (tf.TensorElementCount(inputs[LAYOUT_INPUT]) != 2 || layout[1] < 1 ||
        layout[1] > ROUNDEL_MAX_RANKS) {
        tf_fail(self->status, TF_INVALID_ARGUMENT, "roundel: that is no table's layout");
        return;
    }
    (void)snprintf(name, sizeof name, "%.*s", (int)tf.TensorElementCount(inputs[NAME_INPUT]),
                   (const char *)tf.TensorData(inputs[NAME_INPUT]));
    self->table = (roundel_table){sizeof self->table, (int)layout[1], layout[0], name};
    self->values = tf.TensorData(inputs[VALUES_INPUT]);
    self->count = tf.TensorElementCount(inputs[VALUES_INPUT]);
    self->positions = new_vector(self, POSITIONS_OUTPUT, self->count);
    self->list = malloc((size_t)(self->count + 2 * layout[1]) * sizeof *self->list);
    if (self->list == NULL)
        tf_fail(self->status, TF_RESOURCE_EXHAUSTED, "roundel: out of memory");

    roundel_status status = tf_failed(self->status) ? ROUNDEL_OK : body(self);
    if (status != ROUNDEL_OK && !tf_failed(self->status))
        tf_fail(self->status, code_from(status), runtime->last_error());

    int64_t *output = new_vector(self, LIST_OUTPUT, self->length);
    if (output != NULL && self->list != NULL)
        memcpy(output, self->list, (size_t)self->length * sizeof *output);
    free(self->list);
}

static void compute(tf_context *context, routine *body)
{
    run self = {context, tf.NewStatus(), .length = 0};
    tf_tensor *inputs[INPUT_COUNT] = {0};

    for (int i = 0; i < INPUT_COUNT && !tf_failed(self.status); i++)
        tf.GetInput(context, i, &inputs[i], self.status);
    if (!tf_failed(self.status))
        run_on(&self, inputs, body);
    for (int i = 0; i < INPUT_COUNT && inputs[i] != NULL; i++)
        tf.DeleteTensor(inputs[i]);
    if (tf_failed(self.status))
        tf.OpKernelContext_Failure(context, self.status);
    tf.DeleteStatus(self.status);
}

void compute_route(void *kernel, tf_context *context)
{
    (void)kernel;
    compute(context, route);
}

void compute_merge(void *kernel, tf_context *context)
{
    (void)kernel;
    compute(context, merge);
}
