#ifndef SUPPORT_MACROS_H
#define SUPPORT_MACROS_H

/* MIN and MAX, which evaluate an argument twice. */
#include <sys/param.h>

/* The size of a public struct in the first release that had it, which ended with `field`. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define DIVIDE_UP(value, step) (((value) + (step)-1) / (step))
#define ROUND_UP(value, step) (DIVIDE_UP(value, step) * (step))

enum {
    CACHE_LINE = 64
};

#endif
