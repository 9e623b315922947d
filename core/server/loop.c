#include "loop.h"

#include <poll.h>

#include "clock.h"
#include "fault.h"

enum {
    TICKS_PER_TIMEOUT = 8
};

static const double longest_period = 0.5;

/* It does not spin. Sockets hold a chunk or more, which takes far longer than waking does. */
static void sleep_until(server *self, double deadline)
{
    int descriptors[ROUTE_COUNT];

    if (routes_arm(&self->routes, descriptors) > 0 && !server_turn(self))
        (void)poll(&(struct pollfd){descriptors[0], POLLIN, 0}, 1,
                   clock_milliseconds_until(deadline));
    (void)routes_poll(&self->routes);
    routes_disarm(&self->routes);
}

roundel_status server_run(server *self, double timeout, roundel_fault *fault)
{
    double period = MIN(timeout / TICKS_PER_TIMEOUT, longest_period);
    double next_tick = 0;

    while (self->end.status == ROUNDEL_OK) {
        /* A tick counts as one period however late it is, so a job can be suspended as a whole. */
        if (clock_now() >= next_tick) {
            server_tick(self, period, timeout);
            next_tick = clock_now() + period;
        }
        if (!server_turn(self))
            sleep_until(self, next_tick);
    }
    routes_halt(&self->routes);
    if (self->end.status == ROUNDEL_ERROR_PEER_LOST && !server_is_busy(self))
        return ROUNDEL_OK;
    return fault_copy(fault, &self->end);
}
