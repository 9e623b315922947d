#include "wire_format.h"

#include <math.h>
#include <stdbool.h>

typedef struct element {
    /* 0 if NCCL has no such type. */
    int bytes;
    nccl_type type;
    /* FORMAT_BYTES for an integer. */
    format format;
    /* As bits. */
    uint64_t one;
    uint64_t highest;
    uint64_t lowest;
} element;

static const element elements[ROUNDEL_BOOL + 1] = {
    [ROUNDEL_INT8] = {1, NCCL_INT8, FORMAT_BYTES, 1, INT8_MAX, 0x80},
    [ROUNDEL_UINT8] = {1, NCCL_UINT8, FORMAT_BYTES, 1, UINT8_MAX, 0},
    [ROUNDEL_INT32] = {4, NCCL_INT32, FORMAT_BYTES, 1, INT32_MAX, 0x80000000},
    [ROUNDEL_UINT32] = {4, NCCL_UINT32, FORMAT_BYTES, 1, UINT32_MAX, 0},
    [ROUNDEL_INT64] = {8, NCCL_INT64, FORMAT_BYTES, 1, INT64_MAX, 0x8000000000000000},
    [ROUNDEL_UINT64] = {8, NCCL_UINT64, FORMAT_BYTES, 1, UINT64_MAX, 0},
    [ROUNDEL_FLOAT16] = {2, NCCL_FLOAT16, FORMAT_FLOAT16, 0x3c00, 0x7c00, 0xfc00},
    [ROUNDEL_BFLOAT16] = {2, NCCL_BFLOAT16, FORMAT_BFLOAT16, 0x3f80, 0x7f80, 0xff80},
    [ROUNDEL_FLOAT32] = {4, NCCL_FLOAT32, FORMAT_FLOAT32, 0x3f800000, 0x7f800000, 0xff800000},
    [ROUNDEL_FLOAT64] = {8, NCCL_FLOAT64, FORMAT_FLOAT64, 0x3ff0000000000000, 0x7ff0000000000000,
                         0xfff0000000000000},
};

static bool reduces(const roundel_task *task)
{
    return task->collective == ROUNDEL_ALLREDUCE || task->collective == ROUNDEL_REDUCE ||
           task->collective == ROUNDEL_REDUCE_SCATTER;
}

static bool adds(const roundel_task *task)
{
    return task->reduction == ROUNDEL_SUM || task->reduction == ROUNDEL_AVERAGE;
}

/* Integers that are averaged or scaled need 128 bits. */
int wire_format_exists(const roundel_task *task)
{
    const element *given = &elements[task->dtype];
    bool scales = task->reduction == ROUNDEL_AVERAGE || task->prescale != 1 || task->postscale != 1;

    return !reduces(task) || (given->bytes > 0 && (given->format != FORMAT_BYTES || !scales));
}

static uint64_t neutral_pattern(const element *wire, roundel_reduction reduction)
{
    /* Adding 0.0 would change -0.0. */
    uint64_t bits = wire->format != FORMAT_BYTES ? wire->lowest ^ wire->highest : 0;

    if (reduction == ROUNDEL_PRODUCT)
        bits = wire->one;
    else if (reduction == ROUNDEL_MIN || reduction == ROUNDEL_MAX)
        bits = reduction == ROUNDEL_MIN ? wire->highest : wire->lowest;
    for (int width = 8 * wire->bytes; width < 64; width *= 2)
        bits |= bits << width;
    return bits;
}

static double power_of_two_from(double least)
{
    double power = 1;

    while (power < least && power < 0x1p100)
        power *= 2;
    return power;
}

/* NCCL rounds to the type at every step, so 16-bit floats would run out of bits, or of range,
 * within a few ranks. */
static const element *wire_for(const roundel_task *task)
{
    bool only_selects = task->reduction == ROUNDEL_MIN || task->reduction == ROUNDEL_MAX;

    if (task->wire_dtype != 0)
        return &elements[task->wire_dtype];
    return &elements[elements[task->dtype].bytes == 2 && !only_selects ? ROUNDEL_FLOAT32
                                                                       : task->dtype];
}

static conversion simplified(conversion self)
{
    if (self.from == self.to && self.divisor == 1 && self.factor == 1)
        self.from = self.to = FORMAT_BYTES;
    return self;
}

wire_format wire_format_for(const roundel_task *task)
{
    static const nccl_op ops[] = {[ROUNDEL_SUM] = NCCL_SUM,
                                  [ROUNDEL_AVERAGE] = NCCL_SUM,
                                  [ROUNDEL_MIN] = NCCL_MIN,
                                  [ROUNDEL_MAX] = NCCL_MAX,
                                  [ROUNDEL_PRODUCT] = NCCL_PRODUCT};

    if (!reduces(task))
        return (wire_format){.type = NCCL_UINT8, .element_bytes = 1, .wire_bytes = 1};

    const element *given = &elements[task->dtype];
    const element *wire = wire_for(task);
    double members = task->member_count;
    double divisor = task->reduction == ROUNDEL_AVERAGE ? members : 1;
    double growth = fabs(task->postscale) * members / divisor;

    /* An average is a sum that is divided as it is unpacked. NCCL's own multiplies each input
     * first, which rules out reducing in the NVLink switch. */
    double headroom = wire->format == FORMAT_FLOAT16 && adds(task) ? power_of_two_from(members) : 1;
    double rounding = wire->format == FORMAT_FLOAT16 ? power_of_two_from(growth) : 1;

    return (wire_format){
        .pack = simplified((conversion){given->format, wire->format, 1, task->prescale / headroom,
                                        .neutral = neutral_pattern(wire, task->reduction)}),
        .unpack = simplified(
            (conversion){wire->format, given->format, divisor, task->postscale * headroom,
                         .rounding_headroom = task->wire_dtype != 0 ? rounding : 0}),
        .type = wire->type,
        .op = ops[task->reduction],
        .element_bytes = given->bytes,
        .wire_bytes = wire->bytes,
    };
}
