#ifndef SUPPORT_CLOCK_H
#define SUPPORT_CLOCK_H

#include <limits.h>
#include <time.h>

/* Seconds on a clock that never steps. */
static inline double clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* From no time at all to 68 years. */
static inline struct timespec clock_span(double seconds)
{
    double bounded = seconds < 0 ? 0 : seconds < INT_MAX ? seconds : INT_MAX;
    time_t whole = (time_t)bounded;

    return (struct timespec){whole, (long)((bounded - (double)whole) * 1e9)};
}

/* A signal may end it early. */
static inline void clock_sleep(double seconds)
{
    struct timespec span = clock_span(seconds);

    nanosleep(&span, NULL);
}

/* The time left as a timeout for poll(), rounded up so that the deadline has passed on expiry. */
static inline int clock_milliseconds_until(double deadline)
{
    double left = (deadline - clock_now()) * 1e3;

    if (left <= 0)
        return 0;
    return left < INT_MAX - 1 ? (int)left + 1 : INT_MAX;
}

#endif
