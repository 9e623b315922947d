#include "wait_set.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "clock.h"

void wait_set_sleep(const wait_set *self, int wake_fd)
{
    struct pollfd watched[1 + ROUTE_COUNT] = {{.fd = wake_fd, .events = POLLIN}};
    struct timespec limit = clock_span(self->seconds);
    eventfd_t wakes;

    for (int i = 0; i < self->count; i++)
        watched[1 + i] = (struct pollfd){.fd = self->descriptors[i], .events = POLLIN};
    (void)ppoll(watched, 1 + (nfds_t)self->count, isinf(self->seconds) ? NULL : &limit, NULL);
    if (watched[0].revents != 0)
        (void)eventfd_read(wake_fd, &wakes);
}
