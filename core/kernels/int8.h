/* The kernels of the 8-bit wire format, for vector.c. Their counts are in blocks.
 *
 * A block is a bfloat16 scale and INT8_BLOCK codes, and a value is its code times the scale, which
 * float32 holds exactly. The largest value always gets the largest code. So a block that is decoded
 * and encoded again keeps its bits, and a rank may pass on a result from its own output. */
#ifndef KERNELS_INT8_H
#define KERNELS_INT8_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "half.h"
#include "hash.h"
#include "kernels.h"
#include "loops.h"
#include "macros.h"

enum {
    LARGEST_CODE = 127,
    /* A negative scale marks a block with values that are not finite. They have these codes. */
    CODE_OF_INFINITY = 127,
    CODE_OF_NAN = -128,
    BFLOAT_SIGN = 0x8000,
    DITHER_BITS = 12
};

typedef float LOOSE loose_float;

typedef struct LOOSE int8_block {
    uint16_t scale;
    int8_t codes[INT8_BLOCK];
} int8_block;

_Static_assert(sizeof(int8_block) == INT8_BLOCK_BYTES, "a block has no padding");

/* As bits, which put infinity and NaN above every number. */
static inline int32_t largest_magnitude(const loose_float *values)
{
    int32_t largest = 0;

#pragma omp simd reduction(max : largest)
    for (int i = 0; i < INT8_BLOCK; i++)
        largest = MAX(largest, (int32_t)(bits_of(values[i]) & FLOAT_MAGNITUDE));
    return largest;
}

/* All ranks and algorithms come to the same sums, and so to the same offsets. */
static inline uint32_t dither_seed(const loose_float *values)
{
    uint32_t sum = 0;

#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < INT8_BLOCK; i++)
        sum += bits_of(values[i]);
    return (uint32_t)hash_word(1, sum);
}

/* Evenly spread, and strictly between -1/2 and 1/2 so that a whole number stays what it is. */
static inline float dither_offset(uint32_t seed, size_t index)
{
    int32_t level = (int32_t)((seed + (uint32_t)index * 0x9e3779b9U) >> (32 - DITHER_BITS));

    return (float)(2 * level + 1 - (1 << DITHER_BITS)) / (2 << DITHER_BITS);
}

/* The scale is within 1/256 of the exact one, which puts the largest value within 1/2 of `top`. */
static inline void encode_finite(int8_block *out, const loose_float *values, int32_t largest,
                                 float top, bool dithers)
{
    uint32_t scale = float_to_bfloat(MAX(float_of((uint32_t)largest) / top, FLT_MIN));
    float inverse = 1 / bfloat_to_float(scale);
    uint32_t seed = dithers ? dither_seed(values) : 0;

    out->scale = (uint16_t)scale;
    EACH_ELEMENT (INT8_BLOCK) {
        float steps = values[i] * inverse;

        if (dithers)
            steps += fabsf(steps) < top - 0.5F ? dither_offset(seed, i) : 0;
        /* Floats of this size are 1 apart, so the sum rounds and leaves the code in its low bits.
         */
        out->codes[i] = (int8_t)bits_of(steps + 0x1.8p23F);
    }
}

static void encode_special(int8_block *out, const loose_float *values, bool dithers)
{
    float finite[INT8_BLOCK];

    for (int i = 0; i < INT8_BLOCK; i++)
        finite[i] = isfinite(values[i]) ? values[i] : 0;
    encode_finite(out, finite, largest_magnitude(finite), CODE_OF_INFINITY - 1, dithers);
    out->scale |= BFLOAT_SIGN;
    for (int i = 0; i < INT8_BLOCK; i++) {
        if (isnan(values[i]))
            out->codes[i] = CODE_OF_NAN;
        else if (isinf(values[i]))
            out->codes[i] = values[i] > 0 ? CODE_OF_INFINITY : -CODE_OF_INFINITY;
    }
}

static inline void encode(int8_block *out, const loose_float *values, bool dithers)
{
    int32_t largest = largest_magnitude(values);

    if (largest < FLOAT_INFINITY)
        encode_finite(out, values, largest, LARGEST_CODE, dithers);
    else
        encode_special(out, values, dithers);
}

static inline void decode(loose_float *out, const int8_block *in)
{
    float scale = fabsf(bfloat_to_float(in->scale));

    EACH_ELEMENT (INT8_BLOCK)
        out[i] = (float)in->codes[i] * scale;
    for (int i = 0; (in->scale & BFLOAT_SIGN) != 0 && i < INT8_BLOCK; i++) {
        if (in->codes[i] == CODE_OF_NAN)
            out[i] = NAN;
        else if (in->codes[i] == CODE_OF_INFINITY || in->codes[i] == -CODE_OF_INFINITY)
            out[i] = copysignf(INFINITY, in->codes[i]);
    }
}

static void decode_blocks(void *out, const void *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        decode((loose_float *)out + i * INT8_BLOCK, (const int8_block *)in + i);
}

static void round_blocks(void *out, const void *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        encode((int8_block *)out + i, (const loose_float *)in + i * INT8_BLOCK, false);
}

static void dither_blocks(void *out, const void *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        encode((int8_block *)out + i, (const loose_float *)in + i * INT8_BLOCK, true);
}

/* A residual that exceeds the new values is left over from a spike, or from a step that loss
 * scaling has thrown away, and would be one more. That also drops a NaN, and keeps zeros zero. */
static inline void feed_back(int8_block *out, const loose_float *values, loose_float *residual)
{
    float limit = float_of((uint32_t)largest_magnitude(values));
    float wanted[INT8_BLOCK];
    float sent[INT8_BLOCK];

    EACH_ELEMENT (INT8_BLOCK)
        wanted[i] = values[i] + (fabsf(residual[i]) <= limit ? residual[i] : 0);
    encode(out, wanted, false);
    decode(sent, out);
    EACH_ELEMENT (INT8_BLOCK)
        residual[i] = wanted[i] - sent[i];
}

static void feed_back_blocks(void *out, const void *in, void *residual, size_t count)
{
    for (size_t i = 0; i < count; i++)
        feed_back((int8_block *)out + i, (const loose_float *)in + i * INT8_BLOCK,
                  (loose_float *)residual + i * INT8_BLOCK);
}

#endif
