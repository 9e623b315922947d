#include "launch.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "parse.h"
#include "text.h"

enum {
    MAX_PORT = 65535
};

/* The variables that a launcher sets. */
typedef struct launcher {
    const char *rank;
    const char *size;
    const char *local_size;
    /* Together they tell this job from any other on the host. */
    const char *job[3];
    bool is_mpi;
} launcher;

/* A launcher that runs inside another comes before it. */
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {NULL}, false},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_orte_precondition_transports"},
     true},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {NULL}, true},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, {NULL}, false},
};

/* NULL if it is unset or blank. */
static const char *variable(const char *name)
{
    const char *value = name != NULL ? getenv(name) : NULL;

    return value != NULL && !parse_is_blank(value) ? value : NULL;
}

static roundel_status read_integer(const char *name, int min, int max, int *out,
                                   roundel_fault *fault)
{
    int64_t value;

    if (!parse_integer(variable(name), min, max, &value))
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s=%s: expected a whole number from %d to %d",
                    name, quote(variable(name)).string, min, max);
    *out = (int)value;
    return ROUNDEL_OK;
}

static roundel_status read_launcher(launch *self, const launcher *launcher, roundel_fault *fault)
{
    const char *local_size = variable(launcher->local_size);
    int64_t ignored;

    if (read_integer(launcher->size, 1, ROUNDEL_MAX_RANKS, &self->size, fault) != ROUNDEL_OK ||
        read_integer(launcher->rank, 0, self->size - 1, &self->rank, fault) != ROUNDEL_OK)
        return fault->status;

    self->has_launcher = true;
    self->launcher_is_mpi = launcher->is_mpi;
    self->one_host =
        local_size != NULL && parse_integer(local_size, self->size, self->size, &ignored);
    for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
        const char *part = variable(launcher->job[i]);

        if (part == NULL)
            continue;
        self->job_key = key_derive(&self->job_key, sizeof self->job_key, part, strlen(part));

        job_key name = key_derive(&self->job_key, sizeof self->job_key, "name", strlen("name"));
        memcpy(&self->job_tag, &name, sizeof self->job_tag);
    }
    return ROUNDEL_OK;
}

roundel_status launch_identify(launch *self, const roundel_config *config, roundel_fault *fault)
{
    if (config->size < 0 || config->size > ROUNDEL_MAX_RANKS)
        return fail(fault, ROUNDEL_ERROR_INVALID, "config.size is %d; it must be from 0 to %d",
                    config->size, ROUNDEL_MAX_RANKS);
    if (config->rank < 0 || config->rank >= MAX(config->size, 1))
        return fail(fault, ROUNDEL_ERROR_INVALID, "config.rank is %d, but config.size is %d",
                    config->rank, config->size);

    *self = (launch){.rank = config->rank, .size = MAX(config->size, 1)};
    for (size_t i = 0; config->size == 0 && i < COUNT_OF(launchers); i++) {
        if (variable(launchers[i].size) != NULL && variable(launchers[i].rank) != NULL)
            return read_launcher(self, &launchers[i], fault);
    }
    for (size_t i = 0; config->size == 0 && i < COUNT_OF(launchers); i++) {
        if (variable(launchers[i].size) != NULL)
            return fail(fault, ROUNDEL_ERROR_INVALID, "%s is set, but %s is not", launchers[i].size,
                        launchers[i].rank);
    }
    if (config->size == 0 && variable("RANK") != NULL && !parse_is_word(variable("RANK"), "0"))
        return fail(fault, ROUNDEL_ERROR_INVALID, "RANK is set, but WORLD_SIZE is not");
    return ROUNDEL_OK;
}

/* Takes off white space, and the brackets that people put round an IPv6 address. */
static roundel_status set_address(launch *self, const char *typed, roundel_fault *fault)
{
    static const char padding[] = " \t\r\n[]";
    const char *begin = typed + strspn(typed, padding);
    size_t length = strlen(begin);

    while (length > 0 && strchr(padding, begin[length - 1]) != NULL)
        length--;
    if (length >= sizeof self->address)
        return fail(fault, ROUNDEL_ERROR_INVALID, "MASTER_ADDR=%s is longer than any host name",
                    quote(typed).string);
    memcpy(self->address, begin, length);
    return ROUNDEL_OK;
}

roundel_status launch_find_meeting_place(launch *self, const roundel_config *config,
                                         roundel_fault *fault)
{
    const char *address =
        config->master_addr != NULL ? config->master_addr : variable("MASTER_ADDR");

    if (self->size == 1)
        return ROUNDEL_OK;
    self->port = config->master_port;
    if (self->port < 0 || self->port > MAX_PORT)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "config.master_port is %d; a port is from 1 to %d", self->port, MAX_PORT);
    if (self->port == 0 && variable("MASTER_PORT") != NULL &&
        read_integer("MASTER_PORT", 1, MAX_PORT, &self->port, fault) != ROUNDEL_OK)
        return fault->status;

    /* Whatever the host is called, a job that stays on it has no business on the network. */
    if (self->one_host)
        address = "127.0.0.1";
    if (address != NULL && self->port != 0)
        return set_address(self, address, fault);
    if (self->one_host && self->job_tag != 0)
        return ROUNDEL_OK;
    self->needs_mpi = self->launcher_is_mpi;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "this is rank %d of %d, but it has no way to meet the others: set MASTER_ADDR to "
                "rank 0's host and MASTER_PORT to a free port there, or start the job with "
                "`roundel run`",
                self->rank, self->size);
}
