/* Macros that stamp out kernels from an expression for one element. */
#ifndef KERNELS_LOOPS_H
#define KERNELS_LOOPS_H

#include <stddef.h>

/* A view of users' memory, which has any alignment and any declared type. */
#define LOOSE __attribute__((aligned(1), may_alias))

/* The pragma spares the compiler an overlap check that would reject work in place. */
#define EACH_ELEMENT(count) _Pragma("omp simd") for (size_t i = 0; i < (count); i++)

/* `result` is an expression in `a` and `b`. */
#define COMBINE_KERNEL(name, type, result)                                                         \
    static void name(void *out, const void *left, const void *right, size_t count)                 \
    {                                                                                              \
        typedef type LOOSE element;                                                                \
        EACH_ELEMENT (count) {                                                                     \
            type a = ((const element *)left)[i];                                                   \
            type b = ((const element *)right)[i];                                                  \
            ((element *)out)[i] = (type)(result);                                                  \
        }                                                                                          \
    }

/* `result` is an expression in `a`, `b` and `factor`, which has the type `wide`. */
#define PAIR_KERNEL(name, type, wide, result)                                                      \
    static void name(void *out, void *copy, const void *left, const void *right, size_t count,     \
                     double by)                                                                    \
    {                                                                                              \
        typedef type LOOSE element;                                                                \
        wide factor = (wide)by;                                                                    \
        if (copy == NULL) {                                                                        \
            EACH_ELEMENT (count) {                                                                 \
                type a = ((const element *)left)[i];                                               \
                type b = ((const element *)right)[i];                                              \
                ((element *)out)[i] = (type)(result);                                              \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        EACH_ELEMENT (count) {                                                                     \
            type a = ((const element *)left)[i];                                                   \
            type b = ((const element *)right)[i];                                                  \
            type sum = (type)(result);                                                             \
            ((element *)out)[i] = sum;                                                             \
            ((element *)copy)[i] = sum;                                                            \
        }                                                                                          \
    }

/* `result` is an expression in `a`. */
#define CONVERT_KERNEL(name, to, from, result)                                                     \
    static void name(void *out, const void *in, size_t count)                                      \
    {                                                                                              \
        typedef to LOOSE target;                                                                   \
        typedef from LOOSE source;                                                                 \
        EACH_ELEMENT (count) {                                                                     \
            from a = ((const source *)in)[i];                                                      \
            ((target *)out)[i] = (to)(result);                                                     \
        }                                                                                          \
    }

#define COMBINERS(sum, min, max, product)                                                          \
    {                                                                                              \
        [ROUNDEL_SUM] = (sum), [ROUNDEL_AVERAGE] = (sum), [ROUNDEL_MIN] = (min),                   \
        [ROUNDEL_MAX] = (max), [ROUNDEL_PRODUCT] = (product)                                       \
    }

#endif
