/* The start and the end of a member of a job: a group, elastic or not, or a reduction server. */
#include <inttypes.h>
#include <stdlib.h>

#include "elastic.h"
#include "error.h"
#include "key.h"
#include "server/loop.h"
#include "settings.h"
#include "structs.h"

static roundel_status begin_elastic(const roundel_config *config, options *options,
                                    roundel_group **out, roundel_fault *fault)
{
    options->metrics = calloc(1, sizeof(metrics));
    if (options->metrics == NULL)
        return fail_no_memory(fault);

    roundel_status status = elastic_begin(config, options, out, fault);
    if (status != ROUNDEL_OK)
        free(options->metrics);
    return status;
}

static roundel_status load_for(const roundel_config *config, options *options,
                               instruction_set *instructions, roundel_fault *fault)
{
    roundel_status status = load_settings(options, instructions, config->options, fault);

    options->logger = config->logger;
    options->logger_user = config->logger_user;
    return status;
}

static roundel_status begin(const roundel_config *config, roundel_group **out, roundel_fault *fault)
{
    instruction_set instructions;
    options options;

    if (load_for(config, &options, &instructions, fault) != ROUNDEL_OK)
        return fault->status;
    /* The environment describes the launcher's job, and this group is another. */
    if (config->size != 0 && !options_override(config->options, "ROUNDEL_MIN_RANKS"))
        options.min_ranks = 0;
    if (config->size != 0 && !options_override(config->options, "ROUNDEL_SERVERS"))
        options.servers = 0;
    if (options.min_ranks > 0 && options.servers > 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "an elastic job cannot have reduction servers; unset ROUNDEL_MIN_RANKS or "
                    "ROUNDEL_SERVERS");
    if (options.min_ranks > 0)
        return begin_elastic(config, &options, out, fault);

    roundel_group *self = group_new();
    if (self == NULL)
        return fail_no_memory(fault);
    self->options = options;

    roundel_status status =
        group_launch(self, bootstrap(config, &self->options, &self->job, fault), fault);
    *out = status == ROUNDEL_OK ? self : NULL;
    return status;
}

/* `adopted` starts as zeros. */
static roundel_status check_call(const char *function, const roundel_config *config,
                                 roundel_config *adopted)
{
    roundel_fault fault;

    if (thread_is_in_callback())
        return refuse("%s blocks, so a callback cannot call it", function);
    if (find_openssl_interposer() != NULL)
        return refuse("%s has taken the place of OpenSSL's functions; load Roundel before it, or "
                      "use the wheel or a build with ROUNDEL_STATIC_OPENSSL",
                      find_openssl_interposer());
    if (config != NULL &&
        adopt_struct(adopted, sizeof *adopted, SIZE_THROUGH(roundel_config, store_user), config,
                     "roundel_config", &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

roundel_status roundel_init(const roundel_config *config, roundel_group **out)
{
    roundel_config adopted = {0};
    roundel_fault fault;

    if (out == NULL)
        return refuse("roundel_init: out is NULL");
    *out = NULL;

    roundel_status status = check_call("roundel_init", config, &adopted);
    if (status != ROUNDEL_OK)
        return status;
    return begin(&adopted, out, &fault) == ROUNDEL_OK ? ROUNDEL_OK : report_fault(&fault);
}

static roundel_status serve(const formed_job *job, const options *options,
                            instruction_set instructions, roundel_fault *fault)
{
    rank_label label = topology_label(&job->topology, job->routes.rank);
    server self;

    log_line(options, LOG_INFO, "%s has joined: ranks %d, hosts %d, servers %d", label.string,
             job->topology.size, job->topology.host_count, job->topology.servers);

    roundel_status status = server_init(&self, &job->routes, kernels_for(instructions))
                                ? server_run(&self, options->timeout, fault)
                                : fail_no_memory(fault);
    log_line(options, LOG_INFO, "%s has served %" PRIu64 " passes", label.string, self.passes_done);
    server_free(&self);
    return status;
}

roundel_status roundel_serve(const roundel_config *config)
{
    roundel_config adopted = {0};
    instruction_set instructions;
    formed_job job = {0};
    roundel_fault fault;
    options options;
    roundel_status status = check_call("roundel_serve", config, &adopted);

    if (status != ROUNDEL_OK)
        return status;
    if (adopted.rank != 0 || adopted.size != 0 || adopted.mpi_comm != NULL)
        return refuse("roundel_serve: a server has no rank, size or mpi_comm");
    status = load_for(&adopted, &options, &instructions, &fault);
    if (status == ROUNDEL_OK)
        status = bootstrap_server(&adopted, &options, &job, &fault);
    if (status == ROUNDEL_OK)
        status = serve(&job, &options, instructions, &fault);
    formed_job_free(&job);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
}

roundel_status roundel_shutdown(roundel_group *group)
{
    if (group == NULL)
        return ROUNDEL_OK;
    if (thread_is_in_callback())
        return refuse("roundel_shutdown blocks, so a callback cannot call it");
    if (group_check_process(group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;

    metrics *kept = group->options.metrics;
    elastic_end(group);
    roundel_status status = group_end(group);
    free(kept);
    return status;
}
