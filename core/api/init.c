/* The start and the end of a group, whether or not its job is elastic. */
#include <stdlib.h>

#include "elastic.h"
#include "error.h"
#include "key.h"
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

static roundel_status begin(const roundel_config *config, roundel_group **out, roundel_fault *fault)
{
    instruction_set instructions;
    options options;

    if (load_settings(&options, &instructions, config->options, fault) != ROUNDEL_OK)
        return fault->status;
    options.logger = config->logger;
    options.logger_user = config->logger_user;
    /* The environment describes the launcher's job, and this group is another. */
    if (config->size != 0 && !options_override(config->options, "ROUNDEL_MIN_RANKS"))
        options.min_ranks = 0;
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

roundel_status roundel_init(const roundel_config *config, roundel_group **out)
{
    roundel_config adopted = {0};
    roundel_fault fault;

    if (out == NULL)
        return refuse("roundel_init: out is NULL");
    *out = NULL;
    if (thread_is_in_callback())
        return refuse("roundel_init blocks, so a callback cannot call it");
    if (find_openssl_interposer() != NULL)
        return refuse("%s has taken the place of OpenSSL's functions; load Roundel before it, or "
                      "use the wheel or a build with ROUNDEL_STATIC_OPENSSL",
                      find_openssl_interposer());
    if (config != NULL &&
        adopt_struct(&adopted, sizeof adopted, SIZE_THROUGH(roundel_config, store_user), config,
                     "roundel_config", &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return begin(&adopted, out, &fault) == ROUNDEL_OK ? ROUNDEL_OK : report_fault(&fault);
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
