/* In each round some pairs of members stream to each other at once, as they will in an all-reduce.
 * First the hosts do so among themselves. Then each server does with a few hosts, so that one which
 * is faster than a host shows it. */
#include "server_rates.h"

#include <math.h>
#include <stdlib.h>

#include "macros.h"
#include "probe.h"

enum {
    HOSTS_PER_SERVER = 4,
    /* Each host streams with this many on either side of it. */
    NEIGHBOURS = 2,
    ROUND_OF_HOSTS = -1
};

/* A probe is not this exact, and equal shares suit equal machines best. */
static const double same_rate = 0.12;

static int count_groups(const topology *topology)
{
    return MAX(topology->host_count / HOSTS_PER_SERVER, 1);
}

static int round_of(const topology *topology, int member)
{
    return member < topology->size ? ROUND_OF_HOSTS
                                   : (member - topology->size) / count_groups(topology);
}

/* `locals` has each rank's place on its host. */
static bool are_paired(const topology *topology, const int *locals, int round, int low, int high)
{
    if (low >= topology->size || round_of(topology, high) != round)
        return false;
    if (round != ROUND_OF_HOSTS)
        return topology->hosts[low] / HOSTS_PER_SERVER ==
               (high - topology->size) % count_groups(topology);

    int apart = abs(topology->hosts[high] - topology->hosts[low]);
    return apart > 0 && MIN(apart, topology->host_count - apart) <= NEIGHBOURS &&
           locals[low] == locals[high];
}

typedef struct survey {
    const topology *topology;
    const machine *machines;
    /* By member. */
    int *locals;
    int *peers;
    double *rates;
    /* By host. */
    double *sums;
} survey;

static roundel_status run_rounds(const survey *self, const route *route, rendezvous *rendezvous,
                                 const path *path, roundel_fault *fault)
{
    const topology *topology = self->topology;
    int own = rendezvous->rank;
    double rate = 0;

    for (int rank = 0; rank < topology->size; rank++)
        self->locals[rank] = (int)self->sums[topology->hosts[rank]]++;
    for (int round = ROUND_OF_HOSTS; round <= round_of(topology, rendezvous->size - 1); round++) {
        int count = 0;
        double found;

        for (int peer = 0; peer < rendezvous->size; peer++) {
            if (are_paired(topology, self->locals, round, MIN(own, peer), MAX(own, peer)))
                self->peers[count++] = peer;
        }

        roundel_status status =
            probe_both_ways(route, rendezvous, self->peers, count, path->round_trip, &found, fault);
        rate = round == round_of(topology, own) ? found : rate;
        if (rendezvous_agree(rendezvous, status, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return rendezvous_exchange(rendezvous, ROUNDEL_OK, &rate, sizeof rate, self->rates, fault);
}

static double find_slowest_host(const survey *self)
{
    const topology *topology = self->topology;
    double slowest = INFINITY;

    for (int host = 0; host < topology->host_count; host++)
        self->sums[host] = 0;
    for (int rank = 0; rank < topology->size; rank++)
        self->sums[topology->hosts[rank]] += self->rates[rank];
    for (int host = 0; host < topology->host_count; host++)
        slowest = MIN(slowest, self->sums[host]);
    return slowest;
}

/* Servers on one host share its link, and one on a host of ranks would only add to that link's
 * work.
 */
static double part_of_link(const survey *self, int server)
{
    int sharers = 0;

    for (int each = 0; each < topology_members(self->topology); each++) {
        if (!machines_are_one_host(&self->machines[each], &self->machines[server]))
            continue;
        if (each < self->topology->size)
            return 0;
        sharers++;
    }
    return 1.0 / MAX(sharers, 1);
}

static void conclude(const survey *self, const rendezvous *rendezvous, double *out)
{
    const topology *topology = self->topology;
    double of_hosts = find_slowest_host(self);

    for (int i = 0; i < topology->servers; i++) {
        int member = topology->size + i;
        double ratio = self->rates[member] / of_hosts;
        rank_label label = topology_label(topology, member);

        out[i] = (fabs(ratio - 1) < same_rate ? 1 : ratio) * part_of_link(self, member);
        if (rendezvous->rank == 0 && out[i] > 0)
            log_line(rendezvous->star.options, LOG_INFO,
                     "%s carries %.0f Mbit/s, and the slowest host %.0f Mbit/s", label.string,
                     self->rates[member] * 8e-6, of_hosts * 8e-6);
        else if (rendezvous->rank == 0)
            log_line(rendezvous->star.options, LOG_WARNING,
                     "%s gets no work, since it shares its host's link with ranks", label.string);
    }
}

roundel_status server_rates_measure(double *out, const route *route, rendezvous *rendezvous,
                                    const machine *machines, const path *path, roundel_fault *fault)
{
    size_t members = (size_t)rendezvous->size;
    survey self = {rendezvous->topology,
                   machines,
                   calloc(members, sizeof(int)),
                   calloc(members, sizeof(int)),
                   calloc(members, sizeof(double)),
                   calloc(members, sizeof(double))};
    bool has_memory =
        self.locals != NULL && self.peers != NULL && self.rates != NULL && self.sums != NULL;
    roundel_status status =
        has_memory ? run_rounds(&self, route, rendezvous, path, fault) : fail_no_memory(fault);

    if (has_memory && status == ROUNDEL_OK)
        conclude(&self, rendezvous, out);
    free(self.locals);
    free(self.peers);
    free(self.rates);
    free(self.sums);
    return status;
}
