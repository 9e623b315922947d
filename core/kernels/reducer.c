#include "reducer.h"

#include <stdalign.h>
#include <string.h>

#include "float_mode.h"
#include "macros.h"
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

static bool finishes_by_scaling(const reducer *self)
{
    return self->divisor != 1 || self->postscale != 1;
}

static bool scales(const reducer *self)
{
    return self->prescale != 1 || finishes_by_scaling(self);
}

reducer reducer_for(const kernel_set *kernels, const treatment *treatment, int ranks)
{
    reducer self = {
        .math = &kernels->of[treatment->dtype],
        .prescale = treatment->prescale,
        .postscale = treatment->postscale,
        .divisor = treatment->reduction == ROUNDEL_AVERAGE ? ranks : 1,
    };

    if (self.math->scale == NULL && scales(&self))
        self.math = &wide_integer_kernels.of[treatment->dtype];
    self.combine = self.math->combine[treatment->reduction];
    self.bytes[FORM_RAW] = dtype_bytes(treatment->dtype);
    self.bytes[FORM_PARTIAL] = self.math->accumulator_bytes;
    self.bytes[FORM_FINAL] = dtype_bytes(treatment->dtype);
    return self;
}

reducer reducer_for_bytes(void)
{
    return (reducer){.bytes = {1, 1, 1}, .prescale = 1, .postscale = 1, .divisor = 1};
}

/* Gives an operand as a partial value: where it lies if it is one already, or else in `slot`. */
static const char *load(const reducer *self, operand source, block at, char *slot)
{
    const char *value = source.data + at.first * self->bytes[source.form];

    if (source.form == FORM_PARTIAL)
        return value;
    if (self->math->widen != NULL) {
        self->math->widen(slot, value, at.count);
        value = slot;
    }
    if (self->prescale != 1) {
        self->math->scale(slot, value, at.count, 1, self->prescale);
        value = slot;
    }
    return value;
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
            char *merged = last && depth == 0 ? root : space->slots[depth];
            self->combine(merged, subtrees[depth], value, at.count);
            value = merged;
        }
        subtrees[depth++] = value;
    }
    return value;
}

/* Returns where the block's result lies. The last stage that has work writes it to `out`. */
static const char *reduce_block(const reducer *self, const operand *operands, int count,
                                form result, block at, workspace *space, char *out)
{
    bool scaling = result == FORM_FINAL && finishes_by_scaling(self);
    bool narrowing = result == FORM_FINAL && self->math->narrow != NULL;
    char *spare = space->slots[0];
    const char *value = fold(self, operands, count, at, space, scaling || narrowing ? spare : out);

    if (scaling) {
        char *scaled = narrowing ? spare : out;
        self->math->scale(scaled, value, at.count, self->divisor, self->postscale);
        value = scaled;
    }
    if (narrowing) {
        self->math->narrow(out, value, at.count);
        value = out;
    }
    return value;
}

static void spread(const char *value, const sinks *sinks, size_t offset, size_t bytes)
{
    for (int i = 0; i < sinks->count; i++) {
        if (sinks->cached[i] + offset != value)
            memcpy(sinks->cached[i] + offset, value, bytes);
    }
    if (sinks->uncached != NULL)
        uncached_copy(sinks->uncached + offset, value, bytes);
}

static bool only_copies(const reducer *self, const operand *operands, int count, form result)
{
    form from = operands[0].form;

    return count == 1 &&
           (from == result || (from == FORM_RAW && result == FORM_FINAL && !scales(self)));
}

void reducer_run(const reducer *self, const operand *operands, int operand_count, form result,
                 const sinks *sinks, size_t count)
{
    size_t width = self->bytes[result];

    if (only_copies(self, operands, operand_count, result)) {
        spread(operands[0].data, sinks, 0, count * width);
        return;
    }

    size_t block_count = BLOCK_BYTES / self->bytes[FORM_PARTIAL];
    uint64_t mode = float_mode_enter();
    workspace space;

    for (size_t first = 0; first < count; first += block_count) {
        block at = {first, MIN(block_count, count - first)};
        char *out = sinks->count > 0 ? sinks->cached[0] + first * width : space.result;

        spread(reduce_block(self, operands, operand_count, result, at, &space, out), sinks,
               first * width, at.count * width);
    }
    float_mode_leave(mode);
}
