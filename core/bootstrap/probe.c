#include "probe.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>

#include "clock.h"
#include "macros.h"

enum {
    WAIT_MILLISECONDS = 20,
    /* The first byte of each says whether it is the last. */
    BLOCK_BYTES = 32 << 10
};

static const double shortest_seconds = 0.3;

void probe_await_link(const route *route, rendezvous *rendezvous)
{
    struct pollfd link = {route->transport->arm(route->link), POLLIN, 0};

    if (route->transport->poll(route->link) == 0)
        (void)poll(&link, 1, WAIT_MILLISECONDS);
    (void)route->transport->poll(route->link);
    route->transport->disarm(route->link);
    if (rendezvous->rank == 0)
        (void)star_send_heartbeats(&rendezvous->star);
}

/* One direction between two members. */
typedef struct flow {
    int peer;
    bool sends;
    /* Of the current block. */
    size_t moved;
    bool is_last;
} flow;

typedef struct probe {
    const route *route;
    double stops_at;
    /* A link's first moments are not typical, so the first third does not count. Nor does the time
     * after the first stream has ended. */
    double counts_from;
    double counts_until;
    double counted_bytes;
    double all_bytes;
    unsigned char block[BLOCK_BYTES];
    flow flows[];
} probe;

static bool has_ended(const flow *self)
{
    return self->is_last && self->moved == BLOCK_BYTES;
}

static void count_arrival(probe *self, const flow *from, int64_t bytes)
{
    double now = clock_now();

    self->all_bytes += (double)bytes;
    if (now > self->counts_from && now < self->counts_until)
        self->counted_bytes += (double)bytes;
    if (has_ended(from))
        self->counts_until = MIN(self->counts_until, now);
}

/* Returns the bytes that it has moved, or -1 with a fault. */
static int64_t advance(probe *self, flow *each, roundel_fault *fault)
{
    const roundel_transport *transport = self->route->transport;

    each->moved %= BLOCK_BYTES;
    if (each->sends && each->moved == 0)
        self->block[0] = clock_now() >= self->stops_at;

    struct iovec rest = {self->block + each->moved, BLOCK_BYTES - each->moved};
    int64_t moved = (each->sends ? transport->write : transport->read)(
        self->route->link, each->peer, PROBE_CHANNEL, &rest, 1, fault);
    if (moved <= 0)
        return moved;
    if (each->moved == 0)
        each->is_last = self->block[0] != 0;
    each->moved += (size_t)moved;
    if (!each->sends)
        count_arrival(self, each, moved);
    return moved;
}

static roundel_status run(probe *self, int flows, rendezvous *rendezvous, roundel_fault *fault)
{
    const route *route = self->route;
    double longest_silence = MAX(rendezvous->star.options->timeout, LONGEST_PROBE_SECONDS);
    double deadline = clock_now() + longest_silence;

    for (;;) {
        const flow *pending = NULL;
        bool has_moved = false;

        for (flow *each = self->flows; each < self->flows + flows; each++) {
            int64_t moved = has_ended(each) ? 0 : advance(self, each, fault);

            if (moved < 0)
                return fail(fault, fault->status, "cannot talk to %s: %s",
                            topology_label(rendezvous->topology, each->peer).string,
                            fault->message);
            has_moved |= moved > 0;
            pending = has_ended(each) ? pending : each;
        }
        if (pending == NULL && route->transport->flushed(route->link, PROBE_CHANNEL))
            return ROUNDEL_OK;
        if (has_moved)
            deadline = clock_now() + longest_silence;
        if (clock_now() > deadline)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT, "%s is frozen or cut off",
                        topology_label(rendezvous->topology,
                                       (pending != NULL ? pending : self->flows)->peer)
                            .string);
        if (has_moved)
            (void)route->transport->poll(route->link);
        else
            probe_await_link(route, rendezvous);
    }
}

roundel_status probe_both_ways(const route *route, rendezvous *rendezvous, const int *peers,
                               int count, double round_trip, double *rate, roundel_fault *fault)
{
    double seconds =
        MIN(MAX(PROBE_ROUND_TRIPS * round_trip, shortest_seconds), LONGEST_PROBE_SECONDS);
    double start = clock_now();

    *rate = 0;
    if (count == 0)
        return ROUNDEL_OK;

    probe *self = calloc(1, sizeof *self + 2 * (size_t)count * sizeof(flow));
    if (self == NULL)
        return fail_no_memory(fault);
    *self = (probe){route, start + seconds, start + seconds / 3, .counts_until = INFINITY};
    for (int i = 0; i < 2 * count; i++)
        self->flows[i] = (flow){peers[i / 2], .sends = i % 2 == 0};

    roundel_status status = run(self, 2 * count, rendezvous, fault);
    *rate = self->counted_bytes > 0 ? self->counted_bytes / (self->counts_until - self->counts_from)
                                    : self->all_bytes / (clock_now() - start);
    free(self);
    return status;
}
