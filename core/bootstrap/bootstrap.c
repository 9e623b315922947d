#include "bootstrap.h"

#include <stdlib.h>
#include <string.h>

#include "addresses.h"
#include "links.h"
#include "macros.h"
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

/* For a launcher whose variables give only a rank. */
static roundel_status learn_size(bootstrap_state *self, roundel_fault *fault)
{
    launch *launch = &self->launch;
    int size = 0;

    if (launch->size > 0)
        return ROUNDEL_OK;
    if (launch->pmi != PMI_AT_PORT)
        return launch_refuse_missing_size(launch, fault);
    if (pmi_ask_size(launch, self->options, &size, fault) != ROUNDEL_OK)
        return fault->status;
    launch_set_size(launch, size);
    return ROUNDEL_OK;
}

/* An MPI that does not know the launcher makes each process a job of one, so that size needs the
 * launcher's word. */
static roundel_status compare_with_launcher(bootstrap_state *self, roundel_fault *fault)
{
    const launch *launch = &self->launch;
    const rendezvous *met = &self->rendezvous;

    if (met->size == 1 && learn_size(self, fault) != ROUNDEL_OK)
        return launch->pmi == PMI_NOWHERE && launch->is_unplaced
                   ? fail(fault, ROUNDEL_ERROR_INVALID, "to %s this is the only rank",
                          met->meeting_transport->name)
                   : fault->status;

    int size = launch->size > 0 ? launch->size : met->size;
    if (met->rank != launch->rank || met->size != size)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this was started as rank %d of %d, but to %s it is rank %d of %d",
                    launch->rank, size, met->meeting_transport->name, met->rank, met->size);
    return ROUNDEL_OK;
}

/* Lets the module form the job, after loading MPI's if none that can has been chosen. */
static roundel_status meet_through_module(bootstrap_state *self, const roundel_config *config,
                                          roundel_fault *fault)
{
    const launch *launch = &self->launch;
    roundel_transport *meeting_transport = &self->out->meeting_transport;
    routes *routes = &self->out->routes;
    bool has_rank = config->size > 0 || (launch->launcher != NULL && config->mpi_comm == NULL);
    int size = has_rank ? launch->size : 0;
    int rank = 0;

    *meeting_transport = self->out->module;
    roundel_status status = meeting_transport->meet == NULL
                                ? module_load(self->options, "mpi", meeting_transport, fault)
                                : ROUNDEL_OK;
    if (status == ROUNDEL_OK)
        status = meeting_transport->meet(config->mpi_comm, self->options->start_timeout, &rank,
                                         &size, &routes->meeting, fault);
    if (status != ROUNDEL_OK)
        return status;

    routes->meeting_transport = meeting_transport;
    self->rendezvous = (rendezvous){.rank = rank,
                                    .size = size,
                                    .meeting_transport = meeting_transport,
                                    .meeting = routes->meeting};
    if (has_rank && compare_with_launcher(self, fault) != ROUNDEL_OK)
        return fault->status;
    if (size > ROUNDEL_MAX_RANKS)
        return fail(fault, ROUNDEL_ERROR_INVALID, "the job has %d ranks; the limit is %d", size,
                    ROUNDEL_MAX_RANKS);
    return ROUNDEL_OK;
}

/* The launcher's own way has failed, with `fault`, and the user can give another. */
static roundel_status add_advice(const launch *launch, const char *way, roundel_status status,
                                 roundel_fault *fault)
{
    roundel_fault advice;

    /* WORLD_SIZE would not help, since only the server's word counts. */
    if (launch->size == 0 && launch->pmi != PMI_NOWHERE)
        return fail(fault, status, "meeting %s failed: %s", way, fault->message);
    (void)launch_refuse_missing_place(launch, &advice);
    return fail(fault, status, "%s. Meeting %s failed too: %s", advice.message, way,
                fault->message);
}

/* A job on one host leaves the server alone if it can, so that it may end in any way. */
static roundel_status meet_through_pmi(bootstrap_state *self, roundel_fault *fault)
{
    launch *launch = &self->launch;
    store store;

    if (learn_size(self, fault) != ROUNDEL_OK)
        return fault->status;
    if (launch->size == 1 || launch_meet_locally(launch))
        return rendezvous_open(&self->rendezvous, launch, NULL, self->options, fault);

    roundel_status status = store_of_pmi(&store, launch, self->options, fault);
    if (status != ROUNDEL_OK)
        return add_advice(launch, "through PMI", status, fault);
    return rendezvous_open(&self->rendezvous, launch, &store, self->options, fault);
}

/* MPI comes first, since it may have a faster network than TCP. */
static roundel_status meet_through_launcher(bootstrap_state *self, const roundel_config *config,
                                            roundel_fault *fault)
{
    const launch *launch = &self->launch;

    if (launch_is_by_mpi(launch)) {
        roundel_status status = meet_through_module(self, config, fault);
        bool does_not_fit = status == ROUNDEL_ERROR_INVALID && self->out->routes.meeting == NULL;

        if (status == ROUNDEL_OK)
            return status;
        if (!does_not_fit || launch->pmi == PMI_NOWHERE)
            return add_advice(launch, "over MPI", status, fault);
    }
    return meet_through_pmi(self, fault);
}

static roundel_status meet_at_place(bootstrap_state *self, roundel_fault *fault)
{
    const launch *launch = &self->launch;
    store store;

    if (launch->way != BY_TORCHRUN_STORE)
        return rendezvous_open(&self->rendezvous, launch, NULL, self->options, fault);
    if (store_of_torchrun(&store, launch, self->options->start_timeout, fault) != ROUNDEL_OK)
        return fault->status;
    return rendezvous_open(&self->rendezvous, launch, &store, self->options, fault);
}

static roundel_status meet_where_told(bootstrap_state *self, const roundel_config *config,
                                      roundel_fault *fault)
{
    launch *launch = &self->launch;
    roundel_status status = launch_find_meeting_place(launch, config, self->options->ports, fault);

    if (launch->is_unplaced && (launch_is_by_mpi(launch) || launch->pmi != PMI_NOWHERE))
        return meet_through_launcher(self, config, fault);
    if (status != ROUNDEL_OK || learn_size(self, fault) != ROUNDEL_OK)
        return fault->status;
    return meet_at_place(self, fault);
}

static bool has_own_store(const roundel_config *config)
{
    return config->store_set != NULL || config->store_get != NULL;
}

static bool meets_in_store(const roundel_config *config, const options *options)
{
    return has_own_store(config) || (options->store[0] != '\0' && config->master_port == 0);
}

static roundel_status meet_in_store(bootstrap_state *self, const roundel_config *config,
                                    roundel_fault *fault)
{
    const options *options = self->options;
    store store;
    roundel_status status = has_own_store(config)
                                ? store_of_caller(&store, config, fault)
                                : store_in_folder(&store, options->store, &self->launch,
                                                  options->secret[0] == '\0', fault);

    if (status != ROUNDEL_OK)
        return status;
    return rendezvous_open(&self->rendezvous, &self->launch, &store, options, fault);
}

/* What the caller gives comes before the options, and those before the launcher's variables. */
static roundel_status meet(bootstrap_state *self, const roundel_config *config,
                           roundel_fault *fault)
{
    const options *options = self->options;
    roundel_status status = launch_identify(&self->launch, config, fault);

    if (status != ROUNDEL_OK)
        return status;
    /* Where a launcher says that they would not help, servers could not reach rank 0 either. */
    if (!self->launch.one_host && self->launch.size != 1)
        self->launch.servers = options->servers;
    if (config->mpi_comm != NULL) {
        status = meet_through_module(self, config, fault);
        return status == ROUNDEL_OK ? status
                                    : fail(fault, status, "config.mpi_comm: %s", fault->message);
    }
    if (self->out->module.meet != NULL)
        return meet_through_module(self, config, fault);
    if (!meets_in_store(config, options))
        return meet_where_told(self, config, fault);
    return learn_size(self, fault) == ROUNDEL_OK ? meet_in_store(self, config, fault)
                                                 : fault->status;
}

static roundel_status meet_as_server(bootstrap_state *self, const roundel_config *config,
                                     roundel_fault *fault)
{
    self->launch = (launch){.rank = RANK_OF_SERVER};
    if (meets_in_store(config, self->options))
        return meet_in_store(self, config, fault);
    if (launch_find_meeting_place(&self->launch, config, self->options->ports, fault) == ROUNDEL_OK)
        return meet_at_place(self, fault);
    return !self->launch.is_unplaced
               ? fault->status
               : fail(fault, ROUNDEL_ERROR_INVALID,
                      "a server has to find rank 0: give it the job's MASTER_ADDR and MASTER_PORT, "
                      "or its ROUNDEL_STORE");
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

    roundel_status status = meet(&self, config, &of_meeting);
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
    roundel_status status = meet_as_server(&self, config, fault);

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
