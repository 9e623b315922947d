#include "group.h"

#include <stdlib.h>

#include "descriptor.h"
#include "error.h"
#include "structs.h"

roundel_status load_settings(options *options, instruction_set *instructions,
                             const char *const *overrides, roundel_fault *fault)
{
    if (options_load(options, overrides, fault) != ROUNDEL_OK)
        return fault->status;

    *instructions = kernels_choose((instruction_set)options->kernels);
    if (kernels_for(*instructions) == NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "ROUNDEL_KERNELS=%s: this processor cannot run them; its best is %s",
                    instruction_set_names[*instructions],
                    instruction_set_names[kernels_choose(INSTRUCTIONS_AUTO)]);
    return ROUNDEL_OK;
}

static void free_group(roundel_group *self)
{
    engine_free(&self->engine);
    harbour_close(&self->harbour);
    topology_free(&self->job.topology);
    free(self);
}

void group_retain(roundel_group *group)
{
    atomic_fetch_add_explicit(&group->references, 1, memory_order_relaxed);
}

void group_release(roundel_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) > 1)
        return;
    driver_free(&group->driver);
    free_group(group);
}

bool group_is_own(const roundel_group *group)
{
    return group->generation == descriptor_generation();
}

roundel_status group_check_process(const roundel_group *group)
{
    if (group_is_own(group))
        return ROUNDEL_OK;
    return refuse(
        "this process is a fork of %s, and no part of its job; only the parent can use the group",
        topology_label(&group->job.topology, group->rank).string);
}

static void note_placement(roundel_group *self)
{
    const team *everyone = &self->engine.everyone;
    const route *routes = self->job.routes.by;
    char links[256];
    text out = TEXT_IN(links);

    self->rank = everyone->rank;
    self->local_rank = everyone->place.local;
    self->local_size = team_host_size(everyone, everyone->place.host);
    for (int i = 0; i < ROUTE_COUNT; i++) {
        if (routes[i].link != NULL)
            text_add(&out, "%s%s (%s)", out.length > 0 ? " and " : "", routes[i].transport->name,
                     self->job.reasons[i]);
    }
    log_line(&self->options, LOG_INFO,
             "%s has joined: ranks %d, hosts %d, transport %s, algorithm %s, kernels %s",
             topology_label(&self->job.topology, self->rank).string, everyone->size,
             everyone->host_count, out.length > 0 ? links : "none",
             algorithm_names[self->options.algorithm], instruction_set_names[self->instructions]);
}

static device_use device_use_of(const roundel_group *self)
{
    if (self->job.module.device != NULL)
        return self->job.module.run != NULL ? DEVICE_ALWAYS : DEVICE_NEVER;
    return self->options.transport.choice == TRANSPORT_AUTO ? DEVICE_WHERE_POSSIBLE : DEVICE_NEVER;
}

static roundel_status start_threads(roundel_group *self, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    driver_init(&self->driver, &self->engine, self->job.room);
    self->timeline_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (self->job.is_recorded && self->rank == 0)
        status = group_open_timeline(self, self->options.timeline, fault);
    if (self->job.is_recorded)
        collector_start_at_once(&self->driver.collector);
    if (status == ROUNDEL_OK && (status = driver_start(&self->driver, fault)) == ROUNDEL_OK)
        return status;

    if (self->trace_writer != NULL)
        trace_writer_end(self->trace_writer);
    trace_writer_join(self->trace_writer);
    driver_free(&self->driver);
    return status;
}

static roundel_status start(roundel_group *self, roundel_fault *fault)
{
    const options *options = &self->options;
    policy policy = {.algorithm = (algorithm)options->algorithm,
                     .device_use = device_use_of(self),
                     .fusion_threshold = options->fusion_threshold,
                     .options = options,
                     .process = getpid()};

    self->instructions = kernels_choose((instruction_set)options->kernels);
    if (!engine_init(&self->engine, &self->job.routes, kernels_for(self->instructions), policy))
        return fail_no_memory(fault);
    note_placement(self);
    return start_threads(self, fault);
}

roundel_group *group_new(void)
{
    roundel_group *self = calloc(1, sizeof *self);

    if (self != NULL) {
        self->references = 1;
        self->harbour = (harbour){&self->options, &self->job, .mutex = PTHREAD_MUTEX_INITIALIZER};
        self->generation = descriptor_generation();
    }
    return self;
}

roundel_status group_launch(roundel_group *self, roundel_status so_far, roundel_fault *fault)
{
    roundel_status status = so_far == ROUNDEL_OK ? start(self, fault) : so_far;

    if (status != ROUNDEL_OK)
        free_group(self);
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
        return elastic_begin(config, &options, out, fault);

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
    if (config != NULL &&
        adopt_struct(&adopted, sizeof adopted, SIZE_THROUGH(roundel_config, store_user), config,
                     "roundel_config", &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return begin(&adopted, out, &fault) == ROUNDEL_OK ? ROUNDEL_OK : report_fault(&fault);
}

roundel_status group_end(roundel_group *self)
{
    request farewell = {.group = self};

    driver_execute(&self->driver, &farewell);
    group_close_timeline(self, true);
    driver_stop(&self->driver);
    group_release(self);
    return report_result(&farewell);
}

roundel_status roundel_shutdown(roundel_group *group)
{
    if (group == NULL)
        return ROUNDEL_OK;
    if (thread_is_in_callback())
        return refuse("roundel_shutdown blocks, so a callback cannot call it");
    if (group_check_process(group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    elastic_end(group);
    return group_end(group);
}

int roundel_rank(const roundel_group *group)
{
    return group != NULL ? group->rank : -1;
}

int roundel_size(const roundel_group *group)
{
    return group != NULL ? group->job.topology.size : -1;
}

int roundel_local_rank(const roundel_group *group)
{
    return group != NULL ? group->local_rank : -1;
}

int roundel_local_size(const roundel_group *group)
{
    return group != NULL ? group->local_size : -1;
}
