/* A member's right to go on without a majority, once all the other members have exited.
 *
 * Without it, a process that was evicted could go on by itself after all those that it knew had
 * been replaced. The lease is renewed only while the member's group is known to be alive, and
 * members that evict anyone admit no newcomer until that one's lease must have run out.
 *
 * `timeout` is always ROUNDEL_TIMEOUT. */
#ifndef MEMBERSHIP_LEASE_H
#define MEMBERSHIP_LEASE_H

#include <stdbool.h>

typedef struct lease {
    double last_tick;
    /* A process that was suspended cannot trust what it knows of its group until then. */
    double distrust_until;
    double expires;
} lease;

lease lease_none(double now);

/* Call it at least once in lease_tick_seconds(). A longer gap counts as a suspension. */
void lease_tick(lease *self, double now, double timeout, bool group_is_alive);
double lease_tick_seconds(double timeout);

static inline bool lease_is_held(const lease *self, double now)
{
    return now < self->expires;
}

/* How long a member's lease can outlast its eviction. */
double lease_longest_seconds(double timeout);

#endif
