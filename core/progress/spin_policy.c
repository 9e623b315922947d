#include "spin_policy.h"

#include <sched.h>

#include "clock.h"

/* A yield that takes longer has let another thread run. */
static const double quick_yield_seconds = 4e-6;

/* In seconds. */
typedef struct spin_limits {
    double between_yields;
    double in_all;
} spin_limits;

/* Waking from sleep takes tens of microseconds, so a waiter with a core of its own spins for far
 * longer than that. The coordinator's core is often the trainer's: it never yields there, which
 * would cost it a whole time slice, and stays only while an answer is imminent. */
static spin_limits limits_for(core_supply cores, bool is_waiter, const lane_set *lanes)
{
    /* A transport's own thread needs the core more. */
    if (cores != CORES_TO_SPARE && lane_set_awaits_backend(lanes))
        return (spin_limits){0, 0};
    if (is_waiter)
        return cores == CORES_OVERSUBSCRIBED ? (spin_limits){0, 300e-6}
                                             : (spin_limits){30e-6, 2e-3};
    if (cores == CORES_TO_SPARE)
        return (spin_limits){20e-6, 200e-6};
    if (cores == CORES_ONE_EACH && lane_set_is_transferring(lanes))
        return (spin_limits){20e-6, 20e-6};
    return (spin_limits){0, 0};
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
bool spin_policy_pause(spin_policy *self, bool is_waiter, const lane_set *lanes)
{
    spin_limits limits = limits_for(self->cores, is_waiter, lanes);
    double now = clock_now();

    if (self->idle_since == 0)
        self->idle_since = self->last_yield = now;
    if (now - self->idle_since >= limits.in_all)
        return false;
    if (limits.between_yields == limits.in_all ||
        (now - self->last_yield < limits.between_yields && !self->shares_core)) {
        relax();
        return true;
    }
    sched_yield();
    self->last_yield = clock_now();
    self->shares_core = self->last_yield - now > quick_yield_seconds;
    return true;
}
