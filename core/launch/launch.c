#include <string.h>

#include "launchers.h"
#include "macros.h"
#include "pmi_variables.h"
#include "text.h"

/* Open MPI 4 starts a PMIx server for a singleton, and puts its variables in the environment. It
 * also takes a process for one whose PMIx launcher it does not know. */
static bool is_mpi_singleton(void)
{
    const char *manner = launch_variable("OMPI_MCA_ess");

    return manner != NULL && parse_is_word(manner, "singleton") &&
           (!was_started_with("PMIX_RANK") || was_started_with("OMPI_MCA_ess"));
}

/* Where nothing shows which is innermost, they count in this order. Those without a size come last,
 * since several of the others set their variables too. */
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     .job = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_orte_precondition_transports"},
     .is_mpi = true},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", .is_mpi = true, .pmi = PMI_AT_DESCRIPTOR},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE",
     .job = {"MPIRUN_ID", "PMI_PORT"}, .is_mpi = true, .pmi = PMI_AT_PORT},
    {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE",
     .job = {"LSB_JOBID", "PMIX_NAMESPACE", "PMIX_SERVER_URI2"}, .is_mpi = true},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", .job = {"FLUX_JOB_ID"}, .is_mpi = true},
    {"TF_CONFIG", "TF_CONFIG", .identify = tf_config_identify},
    /* With one number for each node, the last is the size only if there is one node. */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, .pmi = PMI_OF_SLURM, .is_single = slurm_is_single,
     .daemon = "slurmstepd", .suggest = slurm_suggest},
    {"HOROVOD_RANK", "HOROVOD_SIZE", .local_size = "HOROVOD_LOCAL_SIZE"},
    {"PMI_ID", NULL, "MPI_LOCALNRANKS", .job = {"PMI_PORT"}, .is_mpi = true, .pmi = PMI_AT_PORT},
    {"PALS_RANKID", NULL, "PALS_LOCAL_SIZE", .job = {"PALS_APID"}, .is_mpi = true},
    {"ALPS_APP_PE", .job = {"ALPS_APP_ID"}, .is_mpi = true},
    {"PMIX_RANK", .job = {"PMIX_NAMESPACE"}, .is_mpi = true, .is_single = is_mpi_singleton},
};
static const launcher *const plain = &launchers[0];

/* Whether its rank variable may be that of one of several processes. */
static bool gives_a_rank(const launcher *launcher)
{
    const char *rank = launch_variable(launcher->rank);

    return rank != NULL &&
           !(parse_is_word(rank, "0") && launcher->is_single != NULL && launcher->is_single());
}

static bool is_present(const launcher *launcher)
{
    if (launcher->size == NULL)
        return gives_a_rank(launcher);
    return launch_variable(launcher->rank) != NULL && launch_variable(launcher->size) != NULL;
}

static roundel_status read_integer(const char *name, int min, int max, int *out,
                                   roundel_fault *fault)
{
    int64_t value;

    if (!parse_integer(launch_variable(name), min, max, &value))
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s=%s: expected a whole number from %d to %d",
                    name, quote(launch_variable(name)).string, min, max);
    *out = (int)value;
    return ROUNDEL_OK;
}

static void add_to_name(launch *self, const void *part, size_t bytes)
{
    self->job_key = key_derive(&self->job_key, sizeof self->job_key, part, bytes);

    job_key name = key_derive(&self->job_key, sizeof self->job_key, "name", strlen("name"));
    memcpy(&self->job_tag, &name, sizeof self->job_tag);
}

static void name_job(launch *self, const launcher *launcher)
{
    for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
        const char *part = launch_variable(launcher->job[i]);

        if (part != NULL)
            add_to_name(self, part, strlen(part));
    }
    self->job_key_is_common = self->job_tag != 0 && launcher->daemon != NULL;
}

void launch_set_size(launch *self, int size)
{
    const char *local_size = launch_variable(self->launcher->local_size);
    int64_t ignored;

    self->size = size;
    self->one_host =
        size > 0 && local_size != NULL && parse_integer(local_size, size, size, &ignored);
}

/* For a launcher that gives none, the user may. Beside a RANK, that is another launcher's. */
static const char *size_variable(const launch *self)
{
    if (self->launcher->size != NULL)
        return self->launcher->size;
    return self->pmi == PMI_NOWHERE && !self->is_nested && launch_variable(plain->size) != NULL
               ? plain->size
               : NULL;
}

static roundel_status read_launcher(launch *self, const launcher *launcher, roundel_fault *fault)
{
    int size = 0;

    self->launcher = launcher;
    self->is_nested = launcher != plain && is_present(plain);
    if (launcher->identify != NULL)
        return launcher->identify(self, fault);
    if (launch_variable(launcher->pmi == PMI_AT_PORT ? "PMI_PORT" : "PMI_FD") != NULL)
        self->pmi = launcher->pmi;

    const char *counter = size_variable(self);
    if ((counter != NULL &&
         read_integer(counter, 1, ROUNDEL_MAX_RANKS, &size, fault) != ROUNDEL_OK) ||
        read_integer(launcher->rank, 0, (size > 0 ? size : ROUNDEL_MAX_RANKS) - 1, &self->rank,
                     fault) != ROUNDEL_OK)
        return fault->status;
    launch_set_size(self, size);
    name_job(self, launcher);
    return ROUNDEL_OK;
}

static roundel_status refuse_half_a_launcher(roundel_fault *fault)
{
    for (const launcher *each = launchers; each < launchers + COUNT_OF(launchers); each++) {
        if (launch_variable(each->size) != NULL)
            return fail(fault, ROUNDEL_ERROR_INVALID, "%s is set, but %s is not", each->size,
                        each->rank);
        if (gives_a_rank(each))
            return fail(fault, ROUNDEL_ERROR_INVALID,
                        "%s is set, but %s is not; set that to the number of ranks", each->rank,
                        each->size);
    }
    return ROUNDEL_OK;
}

roundel_status launch_identify(launch *self, const roundel_config *config, roundel_fault *fault)
{
    const launcher *present[COUNT_OF(launchers)];
    size_t count = 0;

    if (config->size < 0 || config->size > ROUNDEL_MAX_RANKS)
        return fail(fault, ROUNDEL_ERROR_INVALID, "config.size is %d; it must be from 0 to %d",
                    config->size, ROUNDEL_MAX_RANKS);
    if (config->rank < 0 || config->rank >= MAX(config->size, 1))
        return fail(fault, ROUNDEL_ERROR_INVALID, "config.rank is %d, but config.size is %d",
                    config->rank, config->size);

    *self = (launch){.rank = config->rank, .size = MAX(config->size, 1)};
    if (config->size > 0)
        return ROUNDEL_OK;
    for (const launcher *each = launchers; each < launchers + COUNT_OF(launchers); each++) {
        if (is_present(each))
            present[count++] = each;
    }
    return count > 0 ? read_launcher(self, innermost_of(present, count), fault)
                     : refuse_half_a_launcher(fault);
}

/* Ranks wait for a name that does not resolve yet, but these never will. */
static bool has_more_than_a_host(const char *address)
{
    const char *colon = strchr(address, ':');

    return strpbrk(address, "/]") != NULL || (colon != NULL && colon == strrchr(address, ':'));
}

/* What the user has said overrides what the launcher suggests. */
static roundel_status read_given_place(launch *self, const roundel_config *config,
                                       roundel_fault *fault)
{
    const char *address = config->master_addr;
    int port = config->master_port;

    if (port < 0 || port > MAX_PORT)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "config.master_port is %d; a port is from 1 to %d", port, MAX_PORT);
    if (port == 0 && !self->is_nested && launch_variable("MASTER_PORT") != NULL &&
        read_integer("MASTER_PORT", 1, MAX_PORT, &port, fault) != ROUNDEL_OK)
        return fault->status;
    if (port != 0)
        self->ports = (port_range){port, port};

    if (address == NULL && !self->is_nested)
        address = launch_variable("MASTER_ADDR");
    if (address != NULL && !launch_read_address(self->address, address, strlen(address)))
        return fail(fault, ROUNDEL_ERROR_INVALID, "MASTER_ADDR=%s is longer than any host name",
                    quote(address).string);
    if (address != NULL || self->source == NULL)
        self->source = "MASTER_ADDR";
    return ROUNDEL_OK;
}

static bool agent_has_port(const launch *self, const roundel_config *config)
{
    const char *word = launch_variable("TORCHELASTIC_USE_AGENT_STORE");

    return word != NULL && parse_is_word(word, "true") && config->master_port == 0 &&
           !self->is_nested;
}

#define PLACE_ADVICE                                                                               \
    "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there, or ROUNDEL_STORE to a "    \
    "shared folder, or start the job with `roundel run`"

roundel_status launch_refuse_missing_size(const launch *self, roundel_fault *fault)
{
    return fail(
        fault, ROUNDEL_ERROR_INVALID,
        "%s says that this is rank %d, but nothing says of how many: %sset WORLD_SIZE to the "
        "number of ranks. For more than one, also set " PLACE_ADVICE,
        self->launcher->rank, self->rank,
        self->is_nested ? "unset RANK, which is from further out, and " : "");
}

roundel_status launch_refuse_missing_place(const launch *self, roundel_fault *fault)
{
    quoted origin;
    text out = TEXT_IN(origin.string);

    if (self->launcher != NULL && self->size == 0)
        return launch_refuse_missing_size(self, fault);
    if (self->launcher != NULL)
        text_add(&out, "by %s and %s, ", self->launcher->rank,
                 size_variable(self) != NULL ? size_variable(self) : "PMI_PORT");
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "%sthis is rank %d of %d, but it has no way to meet the others: set " PLACE_ADVICE,
                origin.string, self->rank, self->size);
}

bool launch_meet_locally(launch *self)
{
    pid_t server = self->pmi == PMI_AT_DESCRIPTOR ? launch_pmi_server() : 0;

    if (self->one_host && server != 0)
        add_to_name(self, &server, sizeof server);
    if (self->one_host && self->job_tag != 0)
        self->way = BY_LOCAL_SOCKET;
    return self->way == BY_LOCAL_SOCKET;
}

roundel_status launch_find_meeting_place(launch *self, const roundel_config *config,
                                         port_range allowed, roundel_fault *fault)
{
    if (self->size == 1)
        return ROUNDEL_OK;
    if (!self->one_host && self->launcher != NULL && self->launcher->suggest != NULL)
        self->launcher->suggest(self, allowed);
    if (read_given_place(self, config, fault) != ROUNDEL_OK)
        return fault->status;

    self->way = agent_has_port(self, config) ? BY_TORCHRUN_STORE : BY_PORT;
    if (self->one_host && self->job_tag != 0 &&
        (self->way == BY_TORCHRUN_STORE || self->ports.first == 0)) {
        self->way = BY_LOCAL_SOCKET;
        return ROUNDEL_OK;
    }
    /* Whatever the host is called, a job that stays on it has no business on the network. */
    if (self->one_host)
        (void)launch_read_address(self->address, "127.0.0.1", strlen("127.0.0.1"));
    if (has_more_than_a_host(self->address))
        return fail(
            fault, ROUNDEL_ERROR_INVALID,
            "%s gives %s; expected only a host's name or address, with the port in MASTER_PORT",
            self->source, quote(self->address).string);
    if (self->address[0] != '\0' && self->ports.first != 0)
        return ROUNDEL_OK;

    self->is_unplaced = true;
    return launch_refuse_missing_place(self, fault);
}

roundel_status launch_find_given_place(launch *self, const roundel_config *config,
                                       port_range allowed, roundel_fault *fault)
{
    if (self->launcher != NULL && self->launcher->suggest != NULL)
        self->launcher->suggest(self, allowed);
    return read_given_place(self, config, fault);
}

bool launch_is_by_mpi(const launch *self)
{
    return self->launcher != NULL && self->launcher->is_mpi;
}
