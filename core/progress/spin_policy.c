#include "spin_policy.h"

#include <sched.h>

#include "clock.h"

/* A yield that takes longer has let another thread run. */
static const double quick_yield_seconds = 4e-6;
/* One that computes keeps the core for a time slice. One that is back sooner is waiting too. */
static const double brief_yield_seconds = 200e-6;
/* A move takes some tens of microseconds, and is in vain if every core is busy. */
static const double seconds_between_moves = 0.01;

enum {
    FEWEST_YIELDS_BEFORE_MOVING = 8,
    STAGGERED_RANKS = 8
};

/* Of two ranks on one core only one should move, so they differ in how long they wait. */
void spin_policy_init(spin_policy *self, core_supply cores, int rank)
{
    *self = (spin_policy){cores, .yields_before_moving =
                                     FEWEST_YIELDS_BEFORE_MOVING + 4 * (rank % STAGGERED_RANKS)};
}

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

/* The kernel likes to wake a thread on the core of the one that woke it, and two ranks that then
 * yield to each other can stay there for most of a second, beside an idle core. The thread keeps
 * its affinity. */
static void move_to_another_core(void)
{
    int here = sched_getcpu();
    cpu_set_t allowed;

    if (here < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2)
        return;

    cpu_set_t others = allowed;
    CPU_CLR(here, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
}

static void note_yield(spin_policy *self, double seconds, bool is_waiter)
{
    self->shares_core = seconds > quick_yield_seconds;
    if (!is_waiter || seconds > brief_yield_seconds) {
        self->shared_yields = 0;
    } else if (!self->shares_core) {
        self->shared_yields = MAX(self->shared_yields - 1, 0);
    } else if ((self->shared_yields += 2) >= self->yields_before_moving) {
        self->shared_yields = 0;
        if (self->last_yield - self->moved_at > seconds_between_moves) {
            move_to_another_core();
            self->moved_at = self->last_yield;
        }
    }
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
    if (self->cores != CORES_OVERSUBSCRIBED) {
        self->last_yield = clock_now();
        note_yield(self, self->last_yield - now, is_waiter);
    }
    return true;
}
