#include "group.h"

#include <stdlib.h>

#include "descriptor.h"
#include "error.h"

static void free_group(roundel_group *self)
{
    progress_free(self->progress);
    timeline_free(&self->timeline);
    engine_free(&self->engine);
    device_manager_free(&self->devices);
    formed_job_free(&self->job);
    free(self);
}

void group_release(roundel_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) == 1)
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
    self->local_rank = self->job.local.rank;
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

static metrics metrics_at_start(const roundel_group *self)
{
    metrics earlier = self->options.metrics != NULL ? *self->options.metrics : (metrics){0};

    if (!earlier.has_place) {
        earlier.has_place = true;
        earlier.first_rank = self->rank;
        earlier.first_epoch = self->epoch;
    }
    return earlier;
}

static roundel_status start(roundel_group *self, roundel_fault *fault)
{
    const options *options = &self->options;
    formed_job *job = &self->job;

    self->instructions = kernels_choose((instruction_set)options->kernels);
    device_manager_init(&self->devices, options, &job->topology, job->routes.rank, &job->module);

    engine_config config = {.kernels = kernels_for(self->instructions),
                            .algorithm = (algorithm)options->algorithm,
                            .device_use = device_manager_use(&self->devices),
                            .fusion_threshold = options->fusion_threshold,
                            .options = options,
                            .process = getpid(),
                            .server_rates = job->server_rates};
    if (!engine_init(&self->engine, &job->routes, &config) ||
        !timeline_init(&self->timeline, &self->engine.control, options))
        return fail_no_memory(fault);
    note_placement(self);
    self->engine.watchdog.earlier = metrics_at_start(self);
    if (job->is_recorded && timeline_start_at_once(&self->timeline, fault) != ROUNDEL_OK)
        return fault->status;
    return progress_start(&self->engine, &self->timeline, job->cores, &self->progress, fault);
}

roundel_group *group_new(void)
{
    roundel_group *self = calloc(1, sizeof *self);

    if (self != NULL) {
        self->references = 1;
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

roundel_status group_end(roundel_group *self)
{
    roundel_fault fault;
    roundel_status status = progress_shut_down(self->progress, &fault);

    timeline_close(&self->timeline, progress_wake, self->progress);
    progress_stop(self->progress);
    if (self->options.metrics != NULL)
        *self->options.metrics = watchdog_metrics(&self->engine.watchdog);
    group_release(self);
    return status == ROUNDEL_OK ? status : report_fault(&fault);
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
    return group != NULL ? group->job.local.size : -1;
}
