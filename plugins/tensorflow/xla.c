/* A custom call gets bare buffers, so a text that was made when the function was traced says what
 * they are. It has numbers, each followed by a space, and names in hexadecimal, likewise:
 *
 *   collective process_set reduction root wire_dtype prescale postscale count
 *   and for each tensor: dtype dimensions extent... name
 *
 * If the results' shapes depend on them, it ends with the set's size and this rank's place in it.
 *
 * The last operand and the last result of every call are a token, which orders the calls. */
#include "xla.h"

#include <stdlib.h>
#include <string.h>

#include "drift.h"
#include "glue.h"
#include "place.h"
#include "tf.h"

/* The call blocks in any case, and only needs the limit to be finite. */
static const double wait_seconds = 3600;

static int64_t take_number(char **text)
{
    return strtoll(*text, text, 10);
}

static double take_double(char **text)
{
    int64_t bits = take_number(text);
    double value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Decodes it where it is. */
static const char *take_name(char **text)
{
    char *name = ++*text;
    char *end = name;

    for (; **text != ' '; *text += 2)
        *end++ = (char)strtol((char[]){(*text)[0], (*text)[1], '\0'}, NULL, 16);
    ++*text;
    *end = '\0';
    return name;
}

static roundel_op take_common(char **text)
{
    roundel_op op = {.struct_size = sizeof op};

    op.collective = (roundel_collective)take_number(text);
    op.process_set = (int)take_number(text);
    op.reduction = (roundel_reduction)take_number(text);
    op.root = (int)take_number(text);
    op.wire_dtype = (roundel_dtype)take_number(text);
    op.prescale = take_double(text);
    op.postscale = take_double(text);
    return op;
}

static void take_tensor(char **text, roundel_op *op, int64_t *shape)
{
    op->dtype = dtype_from_tf((tf_dtype)take_number(text));
    op->wire_dtype = op->dtype == ROUNDEL_FLOAT32 ? op->wire_dtype : 0;
    op->dimensions = (int)take_number(text);
    op->count = op->dimensions == 0;
    op->shape = shape;
    for (int i = 0; i < op->dimensions; i++)
        shape[i % ROUNDEL_MAX_DIMENSIONS] = take_number(text);
    op->name = take_name(text);
}

static bool execute(const roundel_op *ops, int count, roundel_request **requests, void *status)
{
    bool failed = false;

    if (runtime->submit(NULL, ops, count, requests, wait_seconds) != ROUNDEL_OK) {
        xla_set_failure(status, runtime->last_error());
        return false;
    }
    for (int i = 0; i < count; i++) {
        if (runtime->wait(requests[i]) != ROUNDEL_OK && !failed) {
            xla_set_failure(status, runtime->last_error());
            failed = true;
        }
    }
    return !failed;
}

/* XLA has sized the results for the job as it was, and a larger one would overrun them. */
static bool is_place_as_traced(char **text, int process_set, void *status)
{
    int64_t members = take_number(text);
    int64_t own = take_number(text);
    roundel_place place = {.struct_size = sizeof place};

    if (members == 0 || runtime->place(process_set, &place) != ROUNDEL_OK ||
        (members == place.set_size && (own < 0 || own == place.set_rank)))
        return true;
    xla_set_failure(status, "roundel: the job has changed since this function was compiled, and "
                            "with it the shape that allgather or reducescatter gives; make the "
                            "tf.function again");
    return false;
}

static void run(char *text, void **outputs, const void **inputs, void *status)
{
    roundel_op common = take_common(&text);
    size_t count = (size_t)take_number(&text);
    roundel_op *ops = malloc(count * sizeof *ops);
    roundel_request **requests = malloc(count * sizeof(void *));
    int64_t(*shapes)[ROUNDEL_MAX_DIMENSIONS] = malloc(count * sizeof *shapes);

    if (ops != NULL && requests != NULL && shapes != NULL) {
        for (size_t i = 0; i < count; i++) {
            ops[i] = common;
            ops[i].input = inputs[i];
            ops[i].output = outputs[i];
            take_tensor(&text, &ops[i], shapes[i]);
        }
        if (is_place_as_traced(&text, common.process_set, status))
            (void)execute(ops, (int)count, requests, status);
        *(int32_t *)outputs[count] = 0;
    } else {
        xla_set_failure(status, "roundel: out of memory");
    }
    free(shapes);
    free(requests);
    free(ops);
}

static void on_custom_call(void *outputs, const void **inputs, const char *description,
                           size_t length, void *status)
{
    char *text = strndup(description, length);

    if (text != NULL)
        run(text, outputs, inputs, status);
    else
        xla_set_failure(status, "roundel: out of memory");
    free(text);
}

/* The operand is the process set. */
static void on_place(void **outputs, const void **inputs, const char *description, size_t length,
                     void *status)
{
    (void)description;
    (void)length;
    if (read_place(*(const int32_t *)inputs[0], outputs[0]) != ROUNDEL_OK)
        xla_set_failure(status, runtime->last_error());
    *(int32_t *)outputs[1] = 0;
}

/* The operand is a check's key. */
static void on_turn(void **outputs, const void **inputs, const char *description, size_t length,
                    void *status)
{
    (void)description;
    (void)length;
    (void)status;
    *(int32_t *)outputs[0] = drift_turn(*(const int32_t *)inputs[0]);
    *(int32_t *)outputs[1] = 0;
}

/* The operands are a drift_header and the values, and the text is the labels. */
static void on_compare(void **outputs, const void **inputs, const char *description, size_t length,
                       void *status)
{
    char *labels = strndup(description, length);
    roundel_op op;
    comparison *begun = labels != NULL ? comparison_begin(inputs[0], inputs[1], labels, &op) : NULL;
    roundel_request *request;
    char mismatch[DRIFT_MESSAGE_BYTES];

    if (begun == NULL)
        xla_set_failure(status, "roundel: out of memory");
    else if (execute(&op, 1, &request, status) && comparison_conclude(begun, mismatch))
        xla_set_failure(status, mismatch);
    *(int32_t *)outputs[0] = *(int32_t *)outputs[1] = 0;
    comparison_free(begun);
    free(labels);
}

bool xla_register(void)
{
    return xla_register_target("roundel_collective", (void *)on_custom_call) &&
           xla_register_target("roundel_place", (void *)on_place) &&
           xla_register_target("roundel_drift_turn", (void *)on_turn) &&
           xla_register_target("roundel_compare_replicas", (void *)on_compare);
}
