/* float16 and bfloat16, to and from float32, rounding to the nearest even value. These compute
 * every case and then select one, so that loops over them vectorise. */
#ifndef SUPPORT_HALF_H
#define SUPPORT_HALF_H

#include <stdint.h>

/* A function for the host and for CUDA kernels alike. */
#if defined(__CUDACC__) || defined(__CUDA__)
#define EVERYWHERE static inline __attribute__((host, device, always_inline))
#else
#define EVERYWHERE static inline
#endif

enum {
    FLOAT_INFINITY = 0x7f800000,
    FLOAT_MAGNITUDE = 0x7fffffff,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_SIGN = 0x8000,
    HALF_SMALLEST_NORMAL = 0x0400,
    /* How float16's fields move to become float32's: 13 more bits of fraction, a bias of 127 for
     * one of 15. */
    HALF_SHIFT = 13,
    HALF_REBIAS = (127 - 15) << 23,
    BFLOAT_NAN = 0x7fc0
};

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

EVERYWHERE uint32_t bits_of(float value)
{
    float_bits both = {.value = value};

    return both.bits;
}

EVERYWHERE float float_of(uint32_t bits)
{
    float_bits both = {.bits = bits};

    return both.value;
}

EVERYWHERE uint32_t round_off_bits(uint32_t value, int bits)
{
    uint32_t odd = value >> bits & 1;

    return (value + (1U << (bits - 1)) - 1 + odd) >> bits;
}

EVERYWHERE float half_to_float(uint32_t half)
{
    uint32_t magnitude = half & (HALF_SIGN - 1);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24F);
    uint32_t normal = (magnitude << HALF_SHIFT) + HALF_REBIAS;
    uint32_t bits = magnitude < HALF_SMALLEST_NORMAL ? subnormal : normal;

    bits |= magnitude >= HALF_INFINITY ? FLOAT_INFINITY : 0;
    return float_of(bits | (half & HALF_SIGN) << 16);
}

EVERYWHERE uint32_t float_to_half(float value)
{
    uint32_t magnitude = bits_of(value) & FLOAT_MAGNITUDE;
    /* Floats beside 0.5 are 2^-24 apart, as float16's subnormals are, so the sum rounds for us. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t normal = round_off_bits(magnitude - HALF_REBIAS, HALF_SHIFT);
    uint32_t half = magnitude < bits_of(0x1p-14F) ? subnormal : normal;

    half = half < HALF_INFINITY ? half : HALF_INFINITY;
    half |= bits_of(value) >> 16 & HALF_SIGN;
    return magnitude > FLOAT_INFINITY ? HALF_NAN : half;
}

EVERYWHERE float bfloat_to_float(uint32_t bfloat)
{
    return float_of(bfloat << 16);
}

EVERYWHERE uint32_t float_to_bfloat(float value)
{
    uint32_t rounded = round_off_bits(bits_of(value), 16);

    return (bits_of(value) & FLOAT_MAGNITUDE) > FLOAT_INFINITY ? BFLOAT_NAN : rounded;
}

#endif
