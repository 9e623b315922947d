/* A custom call gets bare buffers, so a text that was made when the function was traced says what
 * they are. It has numbers, each followed by a space, and names in hexadecimal, likewise:
 *
 *   collective process_set reduction root wire_dtype prescale postscale count
 *   and for each tensor: skips_zero_rows dtype dimensions extent... name
 *
 * Then come the set's size and this rank's place in it, or 0 and -1 where the results' shapes do
 * not depend on them, whether there is a workspace, and error_feedback. Numbers that are missing
 * count as 0. */
#include "work.h"

#include <stdlib.h>
#include <string.h>

#include "escape.h"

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
    op->skips_zero_rows = take_number(text);
    op->dtype = (roundel_dtype)take_number(text);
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
        xla_set_failure(status, escape(runtime->last_error()).string);
        return false;
    }
    for (int i = 0; i < count; i++) {
        if (runtime->wait(requests[i]) != ROUNDEL_OK && !failed) {
            xla_set_failure(status, escape(runtime->last_error()).string);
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
    xla_set_failure(status,
                    "roundel: the job has changed since this function was compiled, and "
                    "with it the shape that allgather or reducescatter gives; compile it again");
    return false;
}

static bool fail_for_memory(void *status)
{
    xla_set_failure(status, "roundel: out of memory");
    return false;
}

bool xla_collective_read(xla_collective *self, const char *text, size_t length, void *status)
{
    *self = (xla_collective){.text = strndup(text, length)};
    if (self->text == NULL)
        return fail_for_memory(status);

    char *rest = self->text;
    roundel_op common = take_common(&rest);
    self->count = (size_t)take_number(&rest);
    self->ops = malloc(self->count * sizeof *self->ops);
    self->requests = malloc(self->count * sizeof(void *));
    self->shapes = malloc(self->count * sizeof *self->shapes);
    if (self->ops == NULL || self->requests == NULL || self->shapes == NULL)
        return fail_for_memory(status);

    for (size_t i = 0; i < self->count; i++) {
        self->ops[i] = common;
        take_tensor(&rest, &self->ops[i], self->shapes[i]);
    }
    if (!is_place_as_traced(&rest, common.process_set, status))
        return false;
    self->has_workspace = take_number(&rest) != 0;

    int64_t error_feedback = take_number(&rest);
    for (size_t i = 0; i < self->count; i++)
        self->ops[i].error_feedback = self->ops[i].wire_dtype == ROUNDEL_INT8 ? error_feedback : 0;
    return true;
}

bool xla_collective_run(xla_collective *self, void *status)
{
    return execute(self->ops, (int)self->count, self->requests, status);
}

void xla_collective_free(xla_collective *self)
{
    free(self->shapes);
    free(self->requests);
    free(self->ops);
    free(self->text);
}

bool xla_compare_replicas(const drift_header *header, const float *values, const char *labels,
                          size_t length, void *status)
{
    char *lines = strndup(labels, length);
    roundel_op op;
    comparison *begun = lines != NULL ? comparison_begin(header, values, lines, &op) : NULL;
    roundel_request *request;
    char mismatch[DRIFT_MESSAGE_BYTES];
    bool passed = begun != NULL ? execute(&op, 1, &request, status) : fail_for_memory(status);

    if (passed && comparison_conclude(begun, mismatch)) {
        xla_set_failure(status, escape(mismatch).string);
        passed = false;
    }
    comparison_free(begun);
    free(lines);
    return passed;
}
