#include "bootstrap.h"

#include <stdlib.h>
#include <string.h>

#include "addresses.h"
#include "links.h"
#include "macros.h"
#include "meet.h"
#include "nccl_network.h"
#include "schedule/shares.h"
#include "server_rates.h"
#include "transfer/modules.h"

enum {
    /* Beyond these, the kernel's copies on the rank's own thread are the limit. */
    USUAL_ENCRYPTION_THREADS = 4,
    MOST_CONNECTIONS = 64
};

/* What each rank tells the others, apart from its machine. */
typedef struct rank_settings {
    /* Rank 0's is the job's. */
    unsigned char job_id[ROUNDEL_JOB_ID_BYTES];
    /* Likewise. It makes the links' key, with the secret or, in a meeting, instead of one. */
    job_key seed;
    char transport[32];
    int32_t algorithm;
    int32_t has_timeline;
    int32_t encryption;
    int32_t connections;
    int64_t fusion_threshold;
    path path;
    double timeout;
    double stall_warning;
    double stall_timeout;
} rank_settings;

typedef struct bootstrap_state {
    options *options;
    formed_job *out;
    launch launch;
    rendezvous rendezvous;
    machine *machines;
    rank_settings *settings;
} bootstrap_state;

static roundel_status exchange_settings(bootstrap_state *self, roundel_status status,
                                        roundel_fault *fault)
{
    rendezvous *rendezvous = &self->rendezvous;
    const char *module = self->out->module.name;
    int choice = self->options->transport.choice;
    rank_settings own;

    memset(&own, 0, sizeof own);

    text transport = TEXT_IN(own.transport);
    own.algorithm = self->options->algorithm;
    own.has_timeline = self->options->timeline[0] != '\0';
    own.encryption = self->options->encrypt;
    own.fusion_threshold = self->options->fusion_threshold;
    own.connections = self->options->connections;
    if (rendezvous->rank == 0)
        own.path = path_measure_latency(rendezvous);
    own.timeout = self->options->timeout;
    own.stall_warning = self->options->stall_warning;
    own.stall_timeout = self->options->stall_timeout;
    if (status == ROUNDEL_OK)
        text_add(&transport, "%s", choice == TRANSPORT_BY_PATH ? module : transport_names[choice]);
    if (!fill_randomly(own.job_id, sizeof own.job_id) || !fill_randomly(&own.seed, sizeof own.seed))
        status = fail_errno(fault, "cannot get random bytes");
    return rendezvous_exchange(rendezvous, status, &own, sizeof own, self->settings, fault);
}

static roundel_status require_same(const bootstrap_state *self, const char *name, const char *first,
                                   int rank, const char *its, roundel_fault *fault)
{
    const topology *topology = self->rendezvous.topology;

    if (strcmp(first, its) == 0)
        return ROUNDEL_OK;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "%s is %s on %s but %s on %s; all ranks need the same", name, first,
                topology_label(topology, 0).string, its, topology_label(topology, rank).string);
}

static roundel_status compare_settings(const bootstrap_state *self, roundel_fault *fault)
{
    const rank_settings *all = self->settings;

    for (int rank = 1; rank < self->rendezvous.size; rank++) {
        if ((rank < self->out->topology.size &&
             require_same(self, "ROUNDEL_TRANSPORT", all[0].transport, rank, all[rank].transport,
                          fault) != ROUNDEL_OK) ||
            require_same(self, "ROUNDEL_ENCRYPT", encryption_names[all[0].encryption], rank,
                         encryption_names[all[rank].encryption], fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static void settle_options(const bootstrap_state *self)
{
    const rank_settings *first = &self->settings[0];
    options *options = self->options;
    int cores =
        machine_cores_per_rank(self->machines, self->rendezvous.size, self->rendezvous.rank);

    self->out->path = first->path;
    options->fusion_threshold = first->fusion_threshold;
    options->connections = first->connections > 0
                               ? MIN(first->connections, MOST_CONNECTIONS)
                               : path_choose_connections(&first->path, &self->out->topology);
    if (options->encrypt_threads == 0)
        options->encrypt_threads = MIN(MAX(cores, 1), USUAL_ENCRYPTION_THREADS);
}

/* An explicit choice of a transport that has collectives is a choice of those. */
static roundel_status settle_algorithm(const bootstrap_state *self, const routes *routes,
                                       roundel_fault *fault)
{
    const route *remote = &routes->by[ROUTE_REMOTE];
    bool has_own = remote->link != NULL && remote->transport->run != NULL;
    algorithm chosen = (algorithm)self->settings[0].algorithm;

    if (chosen == ALGORITHM_AUTO && has_own && self->options->transport.choice != TRANSPORT_AUTO &&
        self->options->transport.choice != TRANSPORT_NCCL)
        chosen = ALGORITHM_NATIVE;
    if (chosen == ALGORITHM_NATIVE && routes->topology->size == 1)
        chosen = ALGORITHM_TREE;
    if (chosen == ALGORITHM_NATIVE && !has_own)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "ROUNDEL_ALGORITHM=native needs a transport with collectives of its own; set "
                    "ROUNDEL_TRANSPORT=mpi");
    self->options->algorithm = (option_choice)chosen;
    return ROUNDEL_OK;
}

/* A meeting knows no addresses, so for TCP between hosts the ranks find each other again. */
static roundel_status leave_meeting_for_tcp(bootstrap_state *self, roundel_fault *fault)
{
    rendezvous *rendezvous = &self->rendezvous;
    store store;

    if (rendezvous->meeting == NULL || self->options->transport.choice != TRANSPORT_TCP ||
        self->out->topology.host_count == 1)
        return ROUNDEL_OK;
    store_in_meeting(&store, rendezvous->meeting_transport, rendezvous->meeting, rendezvous->size);
    self->launch = (launch){.rank = rendezvous->rank, .size = rendezvous->size};

    roundel_status status =
        rendezvous_open(rendezvous, &self->launch, &store, self->options, fault);
    rendezvous->topology = &self->out->topology;
    return status;
}

static bool is_server(const bootstrap_state *self)
{
    return self->launch.rank == RANK_OF_SERVER;
}

#define TOO_FEW_HOSTS "reduction servers help only a job whose ranks are on %d or more hosts"

/* Every member has the topology, so none needs to be told. */
static roundel_status dismiss_useless_servers(bootstrap_state *self, roundel_fault *fault)
{
    topology *topology = &self->out->topology;

    if (topology->host_count >= FEWEST_SERVED_HOSTS)
        return ROUNDEL_OK;
    if (is_server(self))
        return fail(fault, ROUNDEL_ERROR_INVALID, TOO_FEW_HOSTS, FEWEST_SERVED_HOSTS);
    if (self->rendezvous.rank == 0 && self->options->servers > 0)
        log_line(self->options, LOG_WARNING, "ROUNDEL_SERVERS has no effect: " TOO_FEW_HOSTS,
                 FEWEST_SERVED_HOSTS);
    if (topology->servers > 0)
        rendezvous_dismiss_servers(&self->rendezvous);
    topology->servers = 0;
    return ROUNDEL_OK;
}

/* Servers are reached by TCP, and have to set up their links as the ranks do. */
static roundel_status settle_transport_for_servers(bootstrap_state *self, roundel_fault *fault)
{
    const char *chosen = self->settings[0].transport;
    bool is_tcp = strcmp(chosen, transport_names[TRANSPORT_TCP]) == 0;

    if (self->out->topology.servers == 0)
        return ROUNDEL_OK;
    if (!is_tcp && strcmp(chosen, transport_names[TRANSPORT_AUTO]) != 0 &&
        strcmp(chosen, transport_names[TRANSPORT_NCCL]) != 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "reduction servers are reached by TCP, but ROUNDEL_TRANSPORT is %s", chosen);
    if (is_server(self))
        self->options->transport.choice = is_tcp ? TRANSPORT_TCP : TRANSPORT_AUTO;
    return ROUNDEL_OK;
}

static roundel_status measure_servers(bootstrap_state *self, roundel_fault *fault)
{
    formed_job *out = self->out;

    if (out->topology.servers == 0)
        return ROUNDEL_OK;
    out->server_rates = calloc((size_t)out->topology.servers, sizeof(double));
    if (out->server_rates == NULL)
        return fail_no_memory(fault);
    return server_rates_measure(out->server_rates, &out->routes.by[ROUTE_REMOTE], &self->rendezvous,
                                self->machines, &out->path, fault);
}

/* `loaded` is how loading this rank's module went, with `fault`. */
static roundel_status form_job(bootstrap_state *self, roundel_status loaded, roundel_fault *fault)
{
    rendezvous *rendezvous = &self->rendezvous;
    formed_job *out = self->out;
    roundel_fault of_loading = *fault;
    machine own;

    out->routes.topology = &out->topology;
    out->routes.rank = rendezvous->rank;
    self->machines = calloc((size_t)rendezvous->size, sizeof(machine));
    self->settings = calloc((size_t)rendezvous->size, sizeof(rank_settings));
    if (self->machines == NULL || self->settings == NULL)
        return fail_no_memory(fault);

    if (rendezvous_exchange(rendezvous, machine_describe(&own, fault), &own, sizeof own,
                            self->machines, fault) != ROUNDEL_OK)
        return fault->status;
    int servers = rendezvous->star.servers;
    if (!machines_to_topology(self->machines, rendezvous->size - servers, servers,
                              &out->topology) ||
        !local_place_find(self->machines, &out->topology, rendezvous->rank, &out->local))
        return fail_no_memory(fault);
    rendezvous->topology = &out->topology;
    out->cores = machine_core_supply(self->machines, rendezvous->size, rendezvous->rank);
    if (dismiss_useless_servers(self, fault) != ROUNDEL_OK)
        return fault->status;

    *fault = of_loading;
    roundel_status ready =
        loaded == ROUNDEL_OK ? nccl_network_select(self->options, fault) : loaded;
    if (exchange_settings(self, ready, fault) != ROUNDEL_OK ||
        compare_settings(self, fault) != ROUNDEL_OK ||
        settle_transport_for_servers(self, fault) != ROUNDEL_OK)
        return fault->status;

    const rank_settings *first = &self->settings[0];
    out->is_recorded = first->has_timeline != 0;
    self->options->timeout = first->timeout;
    self->options->stall_warning = first->stall_warning;
    self->options->stall_timeout = first->stall_timeout;
    settle_options(self);
    if (rendezvous->rank == 0 && rendezvous->meeting == NULL && out->topology.host_count > 1 &&
        options_are_open(self->options))
        log_line(self->options, LOG_WARNING,
                 "ROUNDEL_SECRET=none: anyone who can reach these hosts can join the job");

    endpoint_text address;
    if (leave_meeting_for_tcp(self, fault) != ROUNDEL_OK ||
        addresses_agree(rendezvous, self->options, &address, fault) != ROUNDEL_OK)
        return fault->status;

    job_key key = key_derive(&rendezvous->key, sizeof(job_key), &first->seed, sizeof first->seed);
    roundel_link_config config = {
        .struct_size = sizeof config,
        .rank = rendezvous->rank,
        .size = out->topology.size,
        .hosts = out->topology.hosts,
        .job_id = first->job_id,
        .address = address.string,
        .timeout = self->options->timeout,
        .start_timeout = self->options->start_timeout,
        .meeting = rendezvous->meeting,
        .key = key.bytes,
        .first_port = self->options->ports.first,
        .last_port = self->options->ports.last,
        .stall_timeout = self->options->stall_timeout,
        .encrypts = self->options->encrypt != ENCRYPT_NOTHING,
        .encrypts_locally = self->options->encrypt == ENCRYPT_ALL,
        .connections = self->options->connections,
        .encryption_threads = self->options->encrypt_threads - 1,
    };
    if (links_connect(out, rendezvous, config, self->options, fault) != ROUNDEL_OK ||
        measure_servers(self, fault) != ROUNDEL_OK)
        return fault->status;
    out->routes.is_oversubscribed =
        machine_core_supply(self->machines, rendezvous->size, 0) == CORES_OVERSUBSCRIBED;
    if (self->options->fusion_threshold == SIZE_AUTO)
        self->options->fusion_threshold = path_choose_fusion_threshold(&out->path);
    return settle_algorithm(self, &out->routes, fault);
}

static roundel_status finish(bootstrap_state *self, roundel_status status)
{
    if (status != ROUNDEL_OK)
        routes_close(&self->out->routes);
    rendezvous_close(&self->rendezvous);
    free(self->machines);
    free(self->settings);
    return status;
}

roundel_status bootstrap(const roundel_config *config, options *options, formed_job *out,
                         roundel_fault *fault)
{
    bootstrap_state self = {.options = options, .out = out};
    roundel_fault of_meeting;
    roundel_status loaded = module_load_chosen(options, &out->module, fault);

    /* Other ranks hear of a module that is missing here, unless they are waiting in MPI. */
    if (loaded != ROUNDEL_OK && options->transport.choice == TRANSPORT_MPI)
        return loaded;

    roundel_status status =
        meet_as_rank(config, options, out, &self.launch, &self.rendezvous, &of_meeting);
    if (self.rendezvous.rank == 0)
        options_warn_of_typos(options);
    if (status == ROUNDEL_OK)
        return finish(&self, form_job(&self, loaded, fault));
    return finish(&self, loaded != ROUNDEL_OK ? loaded : fault_copy(fault, &of_meeting));
}

roundel_status bootstrap_server(const roundel_config *config, options *options, formed_job *out,
                                roundel_fault *fault)
{
    bootstrap_state self = {.options = options, .out = out};
    roundel_status status = meet_as_server(config, options, &self.launch, &self.rendezvous, fault);

    return finish(&self, status == ROUNDEL_OK ? form_job(&self, ROUNDEL_OK, fault) : status);
}

void formed_job_free(formed_job *self)
{
    topology_free(&self->topology);
    free(self->server_rates);
}

roundel_status bootstrap_over(rendezvous *rendezvous, options *options, formed_job *out,
                              roundel_fault *fault)
{
    bootstrap_state self = {.options = options, .out = out, .rendezvous = *rendezvous};

    return finish(&self, form_job(&self, module_load_chosen(options, &out->module, fault), fault));
}
