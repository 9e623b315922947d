#include "meet.h"

#include "transfer/modules.h"

typedef struct meet_state {
    const options *options;
    /* NULL for a server. */
    formed_job *out;
    launch *launch;
    rendezvous *rendezvous;
} meet_state;

/* For a launcher whose variables give only a rank. */
static roundel_status learn_size(meet_state *self, roundel_fault *fault)
{
    launch *launch = self->launch;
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
static roundel_status compare_with_launcher(meet_state *self, roundel_fault *fault)
{
    const launch *launch = self->launch;
    const rendezvous *met = self->rendezvous;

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
static roundel_status meet_through_module(meet_state *self, const roundel_config *config,
                                          roundel_fault *fault)
{
    const launch *launch = self->launch;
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
    *self->rendezvous = (rendezvous){.rank = rank,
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
static roundel_status meet_through_pmi(meet_state *self, roundel_fault *fault)
{
    launch *launch = self->launch;
    store store;

    if (learn_size(self, fault) != ROUNDEL_OK)
        return fault->status;
    if (launch->size == 1 || launch_meet_locally(launch))
        return rendezvous_open(self->rendezvous, launch, NULL, self->options, fault);

    roundel_status status = store_of_pmi(&store, launch, self->options, fault);
    if (status != ROUNDEL_OK)
        return add_advice(launch, "through PMI", status, fault);
    return rendezvous_open(self->rendezvous, launch, &store, self->options, fault);
}

/* MPI comes first, since it may have a faster network than TCP. */
static roundel_status meet_through_launcher(meet_state *self, const roundel_config *config,
                                            roundel_fault *fault)
{
    const launch *launch = self->launch;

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

static roundel_status meet_at_place(meet_state *self, roundel_fault *fault)
{
    const launch *launch = self->launch;
    store store;

    if (launch->way != BY_TORCHRUN_STORE)
        return rendezvous_open(self->rendezvous, launch, NULL, self->options, fault);
    if (store_of_torchrun(&store, launch, self->options->start_timeout, fault) != ROUNDEL_OK)
        return fault->status;
    return rendezvous_open(self->rendezvous, launch, &store, self->options, fault);
}

static roundel_status meet_where_told(meet_state *self, const roundel_config *config,
                                      roundel_fault *fault)
{
    launch *launch = self->launch;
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

static roundel_status meet_in_store(meet_state *self, const roundel_config *config,
                                    roundel_fault *fault)
{
    const options *options = self->options;
    store store;
    roundel_status status = has_own_store(config)
                                ? store_of_caller(&store, config, fault)
                                : store_in_folder(&store, options->store, self->launch,
                                                  options->secret[0] == '\0', fault);

    if (status != ROUNDEL_OK)
        return status;
    return rendezvous_open(self->rendezvous, self->launch, &store, options, fault);
}

/* What the caller gives comes before the options, and those before the launcher's variables. */
static roundel_status meet(meet_state *self, const roundel_config *config, roundel_fault *fault)
{
    const options *options = self->options;
    roundel_status status = launch_identify(self->launch, config, fault);

    if (status != ROUNDEL_OK)
        return status;
    /* Where a launcher says that they would not help, servers could not reach rank 0 either. */
    if (!self->launch->one_host && self->launch->size != 1)
        self->launch->servers = options->servers;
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

static roundel_status find_rank_0(meet_state *self, const roundel_config *config,
                                  roundel_fault *fault)
{
    *self->launch = (launch){.rank = RANK_OF_SERVER};
    if (meets_in_store(config, self->options))
        return meet_in_store(self, config, fault);
    if (launch_find_meeting_place(self->launch, config, self->options->ports, fault) == ROUNDEL_OK)
        return meet_at_place(self, fault);
    return !self->launch->is_unplaced
               ? fault->status
               : fail(fault, ROUNDEL_ERROR_INVALID,
                      "a server has to find rank 0: give it the job's MASTER_ADDR and MASTER_PORT, "
                      "or its ROUNDEL_STORE");
}

roundel_status meet_as_rank(const roundel_config *config, const options *options, formed_job *job,
                            launch *launch, rendezvous *rendezvous, roundel_fault *fault)
{
    return meet(&(meet_state){options, job, launch, rendezvous}, config, fault);
}

roundel_status meet_as_server(const roundel_config *config, const options *options, launch *launch,
                              rendezvous *rendezvous, roundel_fault *fault)
{
    return find_rank_0(&(meet_state){options, NULL, launch, rendezvous}, config, fault);
}
