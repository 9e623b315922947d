#include "path.h"

#include <linux/tcp.h>
#include <stdlib.h>

#include "clock.h"
#include "macros.h"
#include "probe.h"

enum {
    /* The first byte of each says whether it is the last. One fills a stripe, so all connections
     * open at once and go through TCP's slow start side by side. */
    BLOCK_BYTES = 256 << 10,
    MOST_BLOCKS = 1024,

    /* A tick needs three hops, so that even a batch of two chunks leaves no gap. This is twice
     * that, since a probe can only fall short of a link's rate. */
    HOPS_PER_WINDOW = 12,
    WINDOW_GRAIN = 64 << 10,
    LARGEST_WINDOW = 64 << 20,
    /* The link is idle for about a hop between two batches. */
    HOPS_PER_BATCH = 32,
    USUAL_FUSION_BYTES = 16 << 20,
    LARGEST_FUSION_BYTES = 1 << 30,

    /* A host's flows. One core fills four at the 5 to 10 Gbit/s that clouds allow for each. Over
     * distance, each is held to the few megabytes of a socket's buffer for a round trip. */
    FLOWS_NEARBY = 4,
    FLOWS_OVER_DISTANCE = 16,
    MOST_CONNECTIONS = 8,
    /* With more hosts, a rank talks to about this many at a time. */
    BUSY_PEERS = 7,

    /* Blocks that travel side by side arrive together, so fewer would overstate the rate. */
    LEAST_TIMED_BLOCKS = 2 * MOST_CONNECTIONS
};

/* Within a data centre, the usual window is enough, and a probe would only delay the start. */
static const double long_round_trip = 1e-3;
static const double assumed_bytes_per_second = 10e9 / 8;

path path_measure_latency(const rendezvous *rendezvous)
{
    path longest = {0};

    for (int rank = 1; rendezvous->meeting == NULL && rank < rendezvous->size; rank++) {
        struct tcp_info info = {0};
        socklen_t length = sizeof info;

        if (rendezvous->topology->hosts[rank] != 0 &&
            getsockopt(rendezvous->star.streams[rank].stream.socket, IPPROTO_TCP, TCP_INFO, &info,
                       &length) == 0 &&
            info.tcpi_min_rtt != UINT32_MAX && info.tcpi_min_rtt * 1e-6 > longest.round_trip)
            longest = (path){info.tcpi_min_rtt * 1e-6, assumed_bytes_per_second, rank};
    }
    return longest;
}

/* The probe */

typedef struct probe {
    const route *route;
    rendezvous *rendezvous;
    int peer;
    double deadline;
    unsigned char block[BLOCK_BYTES];
    double arrivals[MOST_BLOCKS];
} probe;

static roundel_status move_whole(const probe *self, bool sends, void *data, size_t bytes,
                                 roundel_fault *fault)
{
    const roundel_transport *transport = self->route->transport;
    rank_label label = topology_label(self->rendezvous->topology, self->peer);

    for (size_t done = 0; done < bytes;) {
        struct iovec rest = {(char *)data + done, bytes - done};
        int64_t moved = (sends ? transport->write : transport->read)(
            self->route->link, self->peer, PROBE_CHANNEL, &rest, 1, fault);

        if (moved < 0)
            return fail(fault, fault->status, "cannot talk to %s: %s", label.string,
                        fault->message);
        if (clock_now() > self->deadline)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT, "%s is frozen or cut off", label.string);
        if (moved == 0)
            probe_await_link(self->route, self->rendezvous);
        done += (size_t)moved;
    }
    return ROUNDEL_OK;
}

static roundel_status send_blocks(probe *self, path *path, roundel_fault *fault)
{
    double end = clock_now() + MIN(PROBE_ROUND_TRIPS * path->round_trip, LONGEST_PROBE_SECONDS);

    for (int count = 1; self->block[0] == 0; count++) {
        self->block[0] = count == MOST_BLOCKS || (count > 2 && clock_now() >= end);
        if (move_whole(self, true, self->block, BLOCK_BYTES, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return move_whole(self, false, &path->bytes_per_second, sizeof path->bytes_per_second, fault);
}

/* The best over any span of that length, since TCP starts slowly. Arrivals count from the start. */
static double find_peak_rate(const double *arrivals, int count, double span)
{
    double peak = count / arrivals[count - 1];

    for (int first = 0, last = LEAST_TIMED_BLOCKS; last < count; last++) {
        while (last - first > LEAST_TIMED_BLOCKS && arrivals[last] - arrivals[first + 1] >= span)
            first++;
        if (arrivals[last] - arrivals[first] >= span)
            peak = MAX(peak, (last - first) / (arrivals[last] - arrivals[first]));
    }
    return peak * BLOCK_BYTES;
}

static roundel_status time_blocks(probe *self, const path *path, roundel_fault *fault)
{
    double start = clock_now();
    int count = 0;

    while (self->block[0] == 0 && count < MOST_BLOCKS) {
        if (move_whole(self, false, self->block, BLOCK_BYTES, fault) != ROUNDEL_OK)
            return fault->status;
        self->arrivals[count++] = clock_now() - start;
    }

    double rate = find_peak_rate(self->arrivals, count, 2 * path->round_trip);
    return move_whole(self, true, &rate, sizeof rate, fault);
}

static roundel_status run_probe(path *path, const route *route, rendezvous *rendezvous,
                                roundel_fault *fault)
{
    probe *self = calloc(1, sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);
    self->route = route;
    self->rendezvous = rendezvous;
    self->peer = rendezvous->rank == 0 ? path->far_rank : 0;
    self->deadline = clock_now() + LONGEST_PROBE_SECONDS + rendezvous->star.options->timeout;

    roundel_status status =
        rendezvous->rank == 0 ? send_blocks(self, path, fault) : time_blocks(self, path, fault);
    free(self);
    return status;
}

roundel_status path_measure_bandwidth(path *self, const route *route, rendezvous *rendezvous,
                                      roundel_fault *fault)
{
    if (self->round_trip < long_round_trip)
        return ROUNDEL_OK;

    double *rates = calloc((size_t)rendezvous->size, sizeof *rates);
    if (rates == NULL) {
        rendezvous->broken = true;
        return fail_no_memory(fault);
    }

    bool is_an_end = rendezvous->rank == 0 || rendezvous->rank == self->far_rank;
    roundel_status status = is_an_end ? run_probe(self, route, rendezvous, fault) : ROUNDEL_OK;
    status = rendezvous_exchange(rendezvous, status, &self->bytes_per_second, sizeof *rates, rates,
                                 fault);
    self->bytes_per_second = rates[0];
    if (rendezvous->rank == 0 && status == ROUNDEL_OK)
        log_line(rendezvous->star.options, LOG_INFO,
                 "the path to %s has a round trip of %.1f ms, and carries %.0f Mbit/s",
                 topology_label(rendezvous->topology, self->far_rank).string,
                 self->round_trip * 1e3, self->bytes_per_second * 8e-6);
    free(rates);
    return status;
}

/* What suits it */

size_t path_least_window(const path *self)
{
    size_t window = (size_t)MIN(HOPS_PER_WINDOW * path_hop_bytes(self), LARGEST_WINDOW);

    return window / WINDOW_GRAIN * WINDOW_GRAIN;
}

int path_choose_connections(const path *self, const topology *topology)
{
    int wanted = self->round_trip < long_round_trip ? FLOWS_NEARBY : FLOWS_OVER_DISTANCE;
    int ranks_per_host = topology->size / topology->host_count;
    int flows = ranks_per_host * MIN(topology->host_count - 1 + topology->servers, BUSY_PEERS);

    /* Messages to servers are shorter than a stripe, so connections would only take turns. */
    if (topology->servers > 0 && self->round_trip < long_round_trip)
        return 1;
    return flows > 0 ? MIN(DIVIDE_UP(wanted, flows), MOST_CONNECTIONS) : 1;
}

int64_t path_choose_fusion_threshold(const path *self)
{
    return MIN(MAX(HOPS_PER_BATCH * path_hop_bytes(self), USUAL_FUSION_BYTES),
               LARGEST_FUSION_BYTES);
}
