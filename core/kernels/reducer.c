#include "reducer.h"

#include <stdalign.h>
#include <string.h>

#include "float_mode.h"
#include "macros.h"
#include "streams.h"
#include "uncached.h"

enum {
    /* Small enough that every stage after the first finds its input in the first-level cache. */
    BLOCK_BYTES = 2048,
    /* The subtrees that can be unfinished at once, over ROUNDEL_MAX_RANKS operands. */
    MAX_DEPTH = 17
};

typedef struct workspace {
    alignas(CACHE_LINE) char slots[MAX_DEPTH][BLOCK_BYTES];
    char result[BLOCK_BYTES];
} workspace;

/* The elements that are being worked on. */
typedef struct block {
    size_t first;
    size_t count;
} block;

/* Gives an operand as a partial value: where it lies if it is one already, or else in `slot`. */
static const char *load(const reducer *self, operand source, block at, char *slot)
{
    const encoding *from = &self->forms[source.form];
    double factor = source.form == FORM_RAW ? self->params.prescale : from->headroom;

    if (source.data == NULL)
        return NULL;

    const char *value = source.data + at.first * from->bytes;
    if (from->widen != NULL) {
        from->widen(slot, value, at.count);
        value = slot;
    }
    if (factor != 1) {
        self->math->scale(slot, value, at.count, 1, factor);
        value = slot;
    }
    return value;
}

static const char *merge(const reducer *self, const char *left, const char *right, block at,
                         char *out)
{
    if (right == NULL)
        return left;
    /* The right subtree's slot is about to be used again. */
    if (left == NULL)
        return memmove(out, right, at.count * self->forms[FORM_PARTIAL].bytes);
    self->math->combine[self->params.reduction](out, left, right, at.count);
    return out;
}

/* Counts in binary: each carry merges two subtrees of the same height, and the last operand
 * merges whatever is left. The root goes to `root`, unless there is nothing to merge. */
static const char *fold(const reducer *self, const operand *operands, int count, block at,
                        workspace *space, char *root)
{
    const char *subtrees[MAX_DEPTH];
    const char *value = NULL;
    int depth = 0;

    for (int i = 0; i < count; i++) {
        bool last = i == count - 1;

        value = load(self, operands[i], at, space->slots[depth]);
        for (int carry = i; depth > 0 && (last || carry & 1); carry >>= 1) {
            depth--;
            value = merge(self, subtrees[depth], value, at,
                          last && depth == 0 ? root : space->slots[depth]);
        }
        subtrees[depth++] = value;
    }
    if (value != NULL)
        return value;
    reducer_fill_neutral(self, root, at.count);
    return root;
}

/* What happens to the root of the tree. */
typedef struct finish {
    int divisor;
    double factor;
    convert_kernel *narrow;
    char *residual;
} finish;

static finish finish_for(const reducer *self, form from, form result, char *residual)
{
    const encoding *to = &self->forms[result];

    if (result < FORM_PACKED_FINAL || from >= FORM_PACKED_FINAL)
        return (finish){1, 1 / to->headroom, to->narrow, residual};

    /* A power of two has an exact reciprocal, and multiplying is several times faster. */
    double factor = self->params.postscale / to->headroom;
    if (factor == 1 && (self->divisor & (self->divisor - 1)) == 0 &&
        dtype_is_float(self->params.dtype))
        return (finish){1, 1.0 / self->divisor, to->narrow, NULL};
    return (finish){self->divisor, factor, to->narrow, NULL};
}

/* Returns where the block's result lies. The last stage that has work writes it to `out`. */
static const char *reduce_block(const reducer *self, const operand *operands, int count,
                                const finish *finish, block at, workspace *space, char *out)
{
    bool scaling = finish->divisor != 1 || finish->factor != 1;
    bool narrowing = finish->narrow != NULL;
    char *spare = space->slots[0];
    const char *value = fold(self, operands, count, at, space, scaling || narrowing ? spare : out);

    if (scaling) {
        char *scaled = narrowing ? spare : out;
        self->math->scale(scaled, value, at.count, finish->divisor, finish->factor);
        value = scaled;
    }
    if (!narrowing)
        return value;
    if (finish->residual != NULL)
        self->feed_back(out, value, finish->residual + at.first * self->forms[FORM_RAW].bytes,
                        at.count);
    else
        finish->narrow(out, value, at.count);
    return out;
}

static void spread(const char *value, const sinks *sinks, size_t offset, size_t bytes)
{
    for (int i = 0; i < sinks->count; i++) {
        if (sinks->cached[i] + offset != value)
            memcpy(sinks->cached[i] + offset, value, bytes);
    }
    for (int i = 0; i < sinks->uncached_count; i++) {
        if (sinks->uncached[i] + offset != value)
            uncached_copy(sinks->uncached[i] + offset, value, bytes);
    }
}

static bool only_copies(const reducer *self, const operand *operands, int count, form result)
{
    form from = operands[0].form;

    return count == 1 && operands[0].data != NULL &&
           (from == result || (from == FORM_RAW && result == FORM_FINAL && !reducer_scales(self)));
}

/* Two ranks' plain sum or average, which one kernel does from start to end. */
static bool is_plain_pair(const reducer *self, const operand *operands, int count, form result)
{
    return count == 2 && result == FORM_FINAL && self->math->sum_pair != NULL &&
           reduction_adds(self->params.reduction) && self->params.prescale == 1 &&
           operands[0].form == FORM_RAW && operands[0].data != NULL &&
           operands[1].form == FORM_RAW && operands[1].data != NULL;
}

void reducer_run(const reducer *self, const operand *operands, int operand_count, form result,
                 const sinks *sinks, size_t count)
{
    size_t width = self->forms[result].bytes;

    if (only_copies(self, operands, operand_count, result)) {
        spread(operands[0].data, sinks, 0, count * width);
        return;
    }

    finish finish = finish_for(self, operands[0].form, result, sinks->residual);
    bool is_pair = finish.divisor == 1 && is_plain_pair(self, operands, operand_count, result);
    uint64_t mode = float_mode_enter();

    if (is_pair && (sinks->count == 1 || sinks->count == 2) && sinks->uncached_count == 0) {
        int shift = __builtin_ctzll(width);

        for (streams at = streams_over(count * width); streams_next(&at);) {
            self->math->sum_pair(sinks->cached[0] + at.offset,
                                 sinks->count == 2 ? sinks->cached[1] + at.offset : NULL,
                                 operands[0].data + at.offset, operands[1].data + at.offset,
                                 at.bytes >> shift, finish.factor);
        }
        float_mode_leave(mode);
        return;
    }

    size_t block_count = BLOCK_BYTES / self->forms[FORM_PARTIAL].bytes;
    workspace space;
    for (size_t first = 0; first < count; first += block_count) {
        block at = {first, MIN(block_count, count - first)};
        size_t offset = first * width;
        char *out = sinks->count > 0 ? sinks->cached[0] + offset : space.result;
        const char *value = out;

        if (is_pair)
            self->math->sum_pair(out, NULL, operands[0].data + offset, operands[1].data + offset,
                                 at.count, finish.factor);
        else
            value = reduce_block(self, operands, operand_count, &finish, at, &space, out);
        spread(value, sinks, offset, at.count * width);
    }
    float_mode_leave(mode);
}

double reducer_refill_factor(const reducer *self)
{
    finish finish = finish_for(self, FORM_RAW, FORM_FINAL, NULL);
    bool is_plain = self->math->sum_and_refill != NULL && reduction_adds(self->params.reduction) &&
                    self->params.prescale == 1 && self->params.wire_dtype == 0;

    return is_plain && finish.divisor == 1 ? finish.factor : 0;
}

void reducer_run_short(const reducer *self, operand source, form result, const sinks *to,
                       size_t bytes)
{
    char values[INT8_BLOCK * sizeof(float)] = {0};
    char residual[sizeof values] = {0};

    if (result == FORM_FINAL) {
        reducer_run(self, &source, 1, result, &(sinks){.cached = {values}, .count = 1}, 1);
        spread(values, to, 0, bytes);
        return;
    }

    sinks padded = *to;
    if (source.data != NULL)
        source.data = memcpy(values, source.data, bytes);
    if (to->residual != NULL)
        padded.residual = memcpy(residual, to->residual, bytes);
    reducer_run(self, &source, 1, result, &padded, 1);
    if (to->residual != NULL)
        memcpy(to->residual, residual, bytes);
}
