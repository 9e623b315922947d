#include <string.h>

#include "launchers.h"
#include "macros.h"
#include "text.h"

/* Where nothing shows which is innermost, they count in this order. */
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     .job = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_orte_precondition_transports"},
     .is_mpi = true},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", .is_mpi = true},
    {"TF_CONFIG", "TF_CONFIG", .identify = tf_config_identify},
    /* With one number for each node, the last is the size only if there is one node. */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, .daemon = "slurmstepd", .suggest = slurm_suggest},
    {"HOROVOD_RANK", "HOROVOD_SIZE", .local_size = "HOROVOD_LOCAL_SIZE"},
};
static const launcher *const plain = &launchers[0];

static bool is_present(const launcher *launcher)
{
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

static void name_job(launch *self, const launcher *launcher)
{
    for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
        const char *part = launch_variable(launcher->job[i]);

        if (part == NULL)
            continue;
        self->job_key = key_derive(&self->job_key, sizeof self->job_key, part, strlen(part));

        job_key name = key_derive(&self->job_key, sizeof self->job_key, "name", strlen("name"));
        memcpy(&self->job_tag, &name, sizeof self->job_tag);
    }
    self->job_key_is_common = self->job_tag != 0 && launcher->daemon != NULL;
}

static roundel_status read_launcher(launch *self, const launcher *launcher, roundel_fault *fault)
{
    const char *local_size = launch_variable(launcher->local_size);
    int64_t ignored;

    self->launcher = launcher;
    self->is_nested = launcher != plain && is_present(plain);
    if (launcher->identify != NULL)
        return launcher->identify(self, fault);
    if (read_integer(launcher->size, 1, ROUNDEL_MAX_RANKS, &self->size, fault) != ROUNDEL_OK ||
        read_integer(launcher->rank, 0, self->size - 1, &self->rank, fault) != ROUNDEL_OK)
        return fault->status;

    self->one_host =
        local_size != NULL && parse_integer(local_size, self->size, self->size, &ignored);
    name_job(self, launcher);
    return ROUNDEL_OK;
}

static roundel_status refuse_half_a_launcher(roundel_fault *fault)
{
    for (const launcher *each = launchers; each < launchers + COUNT_OF(launchers); each++) {
        if (launch_variable(each->size) != NULL)
            return fail(fault, ROUNDEL_ERROR_INVALID, "%s is set, but %s is not", each->size,
                        each->rank);
    }
    if (launch_variable("RANK") != NULL && !parse_is_word(launch_variable("RANK"), "0"))
        return fail(fault, ROUNDEL_ERROR_INVALID, "RANK is set, but WORLD_SIZE is not");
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

    self->needs_mpi = launch_is_by_mpi(self);
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "this is rank %d of %d, but it has no way to meet the others: set MASTER_ADDR to "
                "rank 0's host and MASTER_PORT to a free port there, or ROUNDEL_STORE to a shared "
                "folder, or start the job with `roundel run`",
                self->rank, self->size);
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
