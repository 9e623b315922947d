#include "lease.h"

#include <math.h>

#include "macros.h"

static const double longest_tick_seconds = 0.2;
/* A member whose group has ended elsewhere finds out within the timeout and this. */
static const double notice_margin = 2;

lease lease_none(double now)
{
    return (lease){.last_tick = now, .distrust_until = -INFINITY, .expires = -INFINITY};
}

double lease_tick_seconds(double timeout)
{
    return MIN(longest_tick_seconds, timeout / 10);
}

void lease_tick(lease *self, double now, double timeout, bool group_is_alive)
{
    if (now - self->last_tick > 3 * lease_tick_seconds(timeout))
        self->distrust_until = now + timeout + notice_margin;
    self->last_tick = now;
    if (group_is_alive && now >= self->distrust_until)
        self->expires = now + timeout;
}

double lease_longest_seconds(double timeout)
{
    return timeout + notice_margin + timeout;
}
