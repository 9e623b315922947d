#include "patience.h"

#include <sched.h>

#include "clock.h"

/* A yield that takes longer has let another thread run. */
static const double quick_yield_seconds = 4e-6;

/* How long to keep trying when nothing moves, in seconds. */
typedef struct patience {
    double busy;     /* Between offers of the core to others. */
    double yielding; /* In all. */
} patience;

/* Waking from sleep takes tens of microseconds, so a waiter with a core of its own spins for far
 * longer than that. The coordinator's core is often the trainer's: it never yields there, which
 * would cost it a whole time slice, and stays only while an answer is imminent. */
static patience patience_of(const driver *self, bool is_waiter)
{
    /* A transport's own thread needs the core more. */
    if (!self->stirred || (self->cores != CORES_TO_SPARE && engine_awaits_transport(self->engine)))
        return (patience){0, 0};
    if (is_waiter)
        return self->cores == CORES_OVERSUBSCRIBED ? (patience){0, 300e-6}
                                                   : (patience){30e-6, 2e-3};
    if (self->cores == CORES_TO_SPARE)
        return (patience){20e-6, 200e-6};
    if (self->cores == CORES_ONE_EACH && engine_is_transferring(self->engine))
        return (patience){20e-6, 20e-6};
    return (patience){0, 0};
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A yield that comes straight back has only added to the wait, so the next is put off. One that
 * another thread took up is worth repeating at once. */
bool patience_linger(driver *self, bool is_waiter, idleness *idle)
{
    patience patience = patience_of(self, is_waiter);
    double now = clock_now();

    if (idle->since == 0)
        idle->since = idle->last_yield = now;
    if (now - idle->since >= patience.yielding)
        return false;
    if (patience.busy == patience.yielding ||
        (now - idle->last_yield < patience.busy && !self->shares_core)) {
        relax();
        return true;
    }
    sched_yield();
    idle->last_yield = clock_now();
    self->shares_core = idle->last_yield - now > quick_yield_seconds;
    return true;
}
