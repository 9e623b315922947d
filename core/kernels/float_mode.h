/* Frameworks switch threads to flush subnormals to zero, and any of their threads may drive a
 * reduction. The result must not depend on which one did. */
#ifndef KERNELS_FLOAT_MODE_H
#define KERNELS_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

/* MXCSR with every exception masked, and its bits that only record what has happened. */
enum {
    FLOAT_MODE_STANDARD = 0x1f80,
    FLOAT_MODE_STATUS_BITS = 0x3f
};

static inline uint64_t float_mode_get(void)
{
    return _mm_getcsr() & ~(unsigned)FLOAT_MODE_STATUS_BITS;
}

static inline void float_mode_set(uint64_t mode)
{
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum {
    FLOAT_MODE_STANDARD = 0
};

static inline uint64_t float_mode_get(void)
{
    uint64_t mode;

    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#error "Roundel runs on x86-64 and AArch64"
#endif

/* Selects IEEE 754's defaults, and returns what to pass to float_mode_leave(). */
static inline uint64_t float_mode_enter(void)
{
    uint64_t mode = float_mode_get();

    if (mode != FLOAT_MODE_STANDARD)
        float_mode_set(FLOAT_MODE_STANDARD);
    return mode;
}

static inline void float_mode_leave(uint64_t mode)
{
    if (mode != FLOAT_MODE_STANDARD)
        float_mode_set(mode);
}

#endif
