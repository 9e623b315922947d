#include "bootstrap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "links.h"

/* What each rank tells the others, apart from its machine. */
typedef struct introduction {
    /* Rank 0's is the job's. */
    unsigned char job_id[ROUNDEL_JOB_ID_BYTES];
    int32_t transport;
    int32_t algorithm;
    /* The address at which it reached rank 0. */
    endpoint master;
} introduction;

typedef struct forming {
    options *options;
    rendezvous star;
    machine *machines;
    introduction *introductions;
} forming;

static roundel_status introduce(forming *self, roundel_fault *fault)
{
    rendezvous *star = &self->star;
    introduction own;
    roundel_status status = ROUNDEL_OK;

    memset(&own, 0, sizeof own);
    own.algorithm = self->options->algorithm;
    own.transport = self->options->transport;
    if (getrandom(own.job_id, sizeof own.job_id, 0) != sizeof own.job_id)
        status = fail_errno(fault, "cannot get random bytes");
    else if (star->rank > 0 && !endpoint_of_peer(star->sockets[0], &own.master))
        status = fail_errno(fault, "cannot find rank 0's address");
    return rendezvous_exchange(star, status, &own, sizeof own, self->introductions, fault);
}

static roundel_status compare_transports(const forming *self, roundel_fault *fault)
{
    const introduction *all = self->introductions;

    for (int rank = 1; rank < self->star.size; rank++) {
        if (all[rank].transport != all[0].transport)
            return fail(
                fault, ROUNDEL_ERROR_INVALID,
                "ROUNDEL_TRANSPORT is %s on %s but %s on %s; all ranks need the same",
                transport_names[all[0].transport], roster_label(self->star.roster, 0).string,
                transport_names[all[rank].transport], roster_label(self->star.roster, rank).string);
    }
    return ROUNDEL_OK;
}

/* The address that reached the rendezvous is known to work, which a host's name is not. Ranks
 * beside rank 0 may have come over loopback, so they take the one that other hosts used. */
static endpoint_text choose_address(const forming *self, const roster *roster)
{
    endpoint chosen = endpoint_local("");
    int elsewhere = 0;

    if (roster->hosts[self->star.rank] > 0) {
        endpoint_of_socket(self->star.sockets[0], &chosen);
    } else if (roster->host_count > 1) {
        while (roster->hosts[elsewhere] == 0)
            elsewhere++;
        chosen = self->introductions[elsewhere].master;
    }
    return endpoint_host(&chosen);
}

static roundel_status form_job(forming *self, roster *roster, routes *routes, roundel_fault *fault)
{
    rendezvous *star = &self->star;
    machine own;

    self->machines = calloc((size_t)star->size, sizeof(machine));
    self->introductions = calloc((size_t)star->size, sizeof(introduction));
    if (self->machines == NULL || self->introductions == NULL)
        return fail_no_memory(fault);

    machine_describe(&own);
    if (rendezvous_exchange(star, ROUNDEL_OK, &own, sizeof own, self->machines, fault) !=
        ROUNDEL_OK)
        return fault->status;
    if (!machines_to_roster(self->machines, star->size, roster))
        return fail_no_memory(fault);
    star->roster = roster;
    if (introduce(self, fault) != ROUNDEL_OK || compare_transports(self, fault) != ROUNDEL_OK)
        return fault->status;

    self->options->algorithm = self->introductions[0].algorithm;

    endpoint_text address = choose_address(self, roster);
    roundel_link_config config = {
        .struct_size = sizeof config,
        .rank = star->rank,
        .size = star->size,
        .channels = CHANNEL_COUNT,
        .hosts = roster->hosts,
        .job_id = self->introductions[0].job_id,
        .address = address.string,
        .timeout = self->options->timeout,
    };
    return links_connect(routes, star, &config, self->options, fault);
}

roundel_status bootstrap(const roundel_config *config, options *options, roster *roster,
                         routes *routes, elbow_room *room, roundel_fault *fault)
{
    forming self = {.options = options};
    launch launch;

    if (launch_discover(&launch, config, fault) != ROUNDEL_OK)
        return fault->status;
    if (launch.rank == 0)
        options_warn_of_typos(options);

    *routes = (struct routes){.roster = roster, .rank = launch.rank};
    roundel_status status = rendezvous_open(&self.star, &launch, options, fault);
    if (status == ROUNDEL_OK)
        status = form_job(&self, roster, routes, fault);
    if (status == ROUNDEL_OK)
        *room = machine_elbow_room(self.machines, launch.size, launch.rank);
    else
        routes_close(routes);

    rendezvous_close(&self.star);
    free(self.machines);
    free(self.introductions);
    return status;
}
