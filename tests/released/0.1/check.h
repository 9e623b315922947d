/* Ends the program unless a condition holds. */
#ifndef RELEASED_CHECK_H
#define RELEASED_CHECK_H

#include <roundel/roundel.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(int holds, const char *condition, int line)
{
    if (holds)
        return;
    (void)fprintf(stderr, "line %d: %s; last error: %s\n", line, condition, roundel_last_error());
    exit(1);
}

#define CHECK(condition) check((condition) != 0, #condition, __LINE__)
#define OK(call) CHECK((call) == ROUNDEL_OK)

#endif
