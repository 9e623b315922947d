/* The time of a submit. Reading the clock is much of what a small tensor costs, so submits
 * that come within a few microseconds share one reading. It is never later than the true time. */
#ifndef TRACE_SUBMIT_CLOCK_H
#define TRACE_SUBMIT_CLOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "clock.h"

/* All zeros has no reading. */
typedef struct submit_clock {
    atomic_bool has_reading;
    double reading;
    uint64_t cycles_then;
} submit_clock;

/* Something has happened that the next submit must come after. Any thread. */
static inline void submit_clock_expire(submit_clock *self)
{
    atomic_store_explicit(&self->has_reading, false, memory_order_relaxed);
}

#ifdef __x86_64__
/* One thread at a time. */
static inline double submit_clock_now(submit_clock *self)
{
    enum {
        /* 4 us at 2 GHz. */
        SHARED_CYCLES = 8192
    };
    uint64_t cycles = __builtin_ia32_rdtsc();

    /* A counter that has gone back, as on another core, gives a huge difference. */
    if (cycles - self->cycles_then >= SHARED_CYCLES ||
        !atomic_load_explicit(&self->has_reading, memory_order_relaxed)) {
        atomic_store_explicit(&self->has_reading, true, memory_order_relaxed);
        self->cycles_then = cycles;
        self->reading = clock_now();
    }
    return self->reading;
}
#else
static inline double submit_clock_now(submit_clock *self)
{
    (void)self;
    return clock_now();
}
#endif

#endif
