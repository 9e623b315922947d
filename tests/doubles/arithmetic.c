/* Reductions as NCCL does them: integers wrap, floats are rounded to their type at every step,
 * and a floating average multiplies each part by 1/N as that type holds it. The order is from the
 * last rank down, which is none that Roundel uses. */
#include <math.h>
#include <string.h>

#include "communicator.h"
#include "half.h"

size_t element_bytes(ncclDataType_t dtype)
{
    static const size_t sizes[] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,   [ncclInt32] = 4,   [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,  [ncclFloat16] = 2, [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2};

    return (size_t)dtype < sizeof sizes / sizeof *sizes ? sizes[dtype] : 0;
}

static double to_real(ncclDataType_t dtype, uint64_t bits)
{
    double value;

    if (dtype == ncclFloat32)
        return float_of((uint32_t)bits);
    if (dtype != ncclFloat64)
        return dtype == ncclFloat16 ? half_to_float((uint32_t)bits)
                                    : bfloat_to_float((uint32_t)bits);
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint64_t from_real(ncclDataType_t dtype, double value)
{
    uint64_t bits;

    if (dtype == ncclFloat32)
        return bits_of((float)value);
    if (dtype != ncclFloat64)
        return dtype == ncclFloat16 ? float_to_half((float)value) : float_to_bfloat((float)value);
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint64_t combine_reals(ncclDataType_t dtype, ncclRedOp_t reduction, uint64_t a, uint64_t b)
{
    double x = to_real(dtype, a);
    double y = to_real(dtype, b);

    if (reduction == ncclMin || reduction == ncclMax)
        return from_real(dtype, reduction == ncclMin ? fmin(x, y) : fmax(x, y));
    return from_real(dtype, reduction == ncclProd ? x * y : x + y);
}

static bool is_signed(ncclDataType_t dtype)
{
    return dtype == ncclInt8 || dtype == ncclInt32 || dtype == ncclInt64;
}

static __int128_t to_integer(ncclDataType_t dtype, uint64_t bits)
{
    int unused = 64 - 8 * (int)element_bytes(dtype);

    if (is_signed(dtype))
        return (int64_t)(bits << unused) >> unused;
    return bits << unused >> unused;
}

static uint64_t combine_integers(ncclDataType_t dtype, ncclRedOp_t reduction, uint64_t a,
                                 uint64_t b)
{
    if (reduction == ncclMin || reduction == ncclMax)
        return (to_integer(dtype, a) < to_integer(dtype, b)) == (reduction == ncclMin) ? a : b;
    return reduction == ncclProd ? a * b : a + b;
}

static uint64_t reduce_element(const signature *how, const char *const *parts, int part_count,
                               size_t offset)
{
    bool real = how->dtype >= ncclFloat16;
    uint64_t result = 0;

    for (int rank = part_count - 1; rank >= 0; rank--) {
        uint64_t value = 0;

        memcpy(&value, parts[rank] + offset, element_bytes(how->dtype));
        if (real && how->reduction == ncclAvg)
            value =
                combine_reals(how->dtype, ncclProd, value, from_real(how->dtype, 1.0 / part_count));
        if (rank == part_count - 1)
            result = value;
        else if (real)
            result = combine_reals(how->dtype, how->reduction, result, value);
        else
            result = combine_integers(how->dtype, how->reduction, result, value);
    }
    if (!real && how->reduction == ncclAvg)
        return (uint64_t)(to_integer(how->dtype, result) / part_count);
    return result;
}

void reduce(const signature *how, char *out, const char *const *parts, int part_count)
{
    size_t bytes = element_bytes(how->dtype);

    for (size_t offset = 0; offset < how->count * bytes; offset += bytes) {
        uint64_t result = reduce_element(how, parts, part_count, offset);

        memcpy(out + offset, &result, bytes);
    }
}
