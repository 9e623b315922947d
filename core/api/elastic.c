#include "elastic.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>

#include "clock.h"
#include "error.h"
#include "macros.h"
#include "membership/agent.h"

enum {
    /* While there are too few ranks, they look for newcomers this often. */
    PAUSE_MILLISECONDS = 50
};

/* Whether the group has been lost to something that the next epoch can leave behind. */
static bool is_loss(roundel_status status)
{
    return status == ROUNDEL_ERROR_PEER_LOST || status == ROUNDEL_ERROR_TIMEOUT ||
           status == ROUNDEL_ERROR_SHUTDOWN || status == ROUNDEL_ERROR_CHANGING;
}

static roundel_status poll_for_change(roundel_group *group)
{
    uint8_t is_changing = group->agent != NULL && agent_wants_change(group->agent);
    roundel_status status = roundel_allreduce(group, "roundel_commit", &is_changing, &is_changing,
                                              1, ROUNDEL_UINT8, ROUNDEL_MAX);
    if (status != ROUNDEL_OK || !is_changing)
        return status;
    report_misuse("ranks are joining or leaving the job, which needs a recovery");
    return ROUNDEL_ERROR_CHANGING;
}

roundel_status roundel_commit(roundel_group *group, int leaving)
{
    if (group == NULL)
        return refuse("roundel_commit: group is NULL");
    if (thread_is_in_callback())
        return refuse("roundel_commit blocks, so a callback cannot call it");
    if (group_check_process(group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (group->agent != NULL)
        agent_note_commit(group->agent, group->epoch, leaving != 0);
    progress_note_step(group->progress, SIGN_COMMIT);
    return poll_for_change(group);
}

int64_t roundel_epoch(const roundel_group *group)
{
    return group != NULL ? (int64_t)group->epoch : -1;
}

/* Consensus starts on the next epoch while the group is still closing. */
static void give_up(agent *agent, roundel_group *group, bool after_timeout)
{
    agent_recover(agent, after_timeout);
    if (group != NULL)
        (void)group_end(group);
}

static bool has_timed_out(const roundel_group *group)
{
    const roundel_fault *cause = progress_cause_of_end(group->progress);

    return cause != NULL && cause->status == ROUNDEL_ERROR_TIMEOUT;
}

static roundel_status form_group(agent *agent, uint64_t epoch, roundel_group **out,
                                 roundel_fault *fault)
{
    roundel_group *self = group_new();
    rendezvous star;

    if (self == NULL)
        return fail_no_memory(fault);
    self->options = *agent_options(agent);
    self->agent = agent;
    self->epoch = epoch;
    if (epoch > 1 && self->options.timeline[0] != '\0') {
        text path = TEXT_IN(self->options.timeline);

        text_add(&path, "%s.epoch-%" PRIu64, agent_options(agent)->timeline, epoch);
    }

    roundel_status status = agent_open_rendezvous(agent, &star, fault);
    if (status == ROUNDEL_OK)
        status = bootstrap_over(&star, &self->options, &self->job, fault);
    status = group_launch(self, status, fault);
    if (status != ROUNDEL_OK)
        return status;

    self->local_rank = agent_keep_local_rank(agent, self->local_rank);
    agent_run(agent, progress_end_flag(self->progress), self->options.timeout);
    *out = self;
    return ROUNDEL_OK;
}

/* The group runs meanwhile, so that a further loss is noticed like any other. */
static roundel_status await_newcomers(roundel_group *group, double deadline)
{
    const options *options = &group->options;
    roundel_status status;

    if (group->rank == 0)
        log_line(options, LOG_WARNING,
                 "the job has %d of the %d ranks that it needs "
                 "(ROUNDEL_MIN_RANKS), and waits for more",
                 roundel_size(group), options->min_ranks);
    while ((status = poll_for_change(group)) == ROUNDEL_OK && clock_now() < deadline)
        (void)poll(NULL, 0, PAUSE_MILLISECONDS);
    return status;
}

static roundel_status form_large_enough_group(agent *agent, roundel_group **out,
                                              roundel_fault *fault)
{
    const options *options = agent_options(agent);
    double deadline = INFINITY;

    for (;;) {
        roundel_group *group = NULL;
        uint64_t epoch;

        if (agent_await_epoch(agent, &epoch, fault) != ROUNDEL_OK)
            return fault->status;
        /* The time in which nobody may be admitted does not count. */
        deadline = MIN(deadline, clock_now() + options->start_timeout);
        deadline = MAX(deadline, clock_now() + agent_admits_in(agent) + options->start_timeout);

        roundel_status status = form_group(agent, epoch, &group, fault);
        if (status == ROUNDEL_OK && roundel_size(group) >= options->min_ranks) {
            *out = group;
            return ROUNDEL_OK;
        }
        if (status == ROUNDEL_OK) {
            status = await_newcomers(group, deadline);
            fault_set(fault, ROUNDEL_ERROR_TIMEOUT,
                      "the job has had fewer than %d ranks (ROUNDEL_MIN_RANKS) for %g s "
                      "(ROUNDEL_START_TIMEOUT)",
                      options->min_ranks, options->start_timeout);
        }
        give_up(agent, group, group != NULL && has_timed_out(group));
        if (!is_loss(status) || clock_now() >= deadline)
            return fault->status;
    }
}

/* A failure ends the agent too. */
static roundel_status next_group(agent *agent, roundel_group **out, roundel_fault *fault)
{
    roundel_status status = form_large_enough_group(agent, out, fault);

    if (status != ROUNDEL_OK)
        agent_stop(agent);
    return status;
}

roundel_status elastic_begin(const roundel_config *config, const options *options,
                             roundel_group **out, roundel_fault *fault)
{
    agent *agent;

    if (agent_start(config, options, &agent, fault) != ROUNDEL_OK)
        return fault->status;
    return next_group(agent, out, fault);
}

void elastic_end(roundel_group *group)
{
    agent_stop(group->agent);
    group->agent = NULL;
}

roundel_status elastic_check_recovery(const roundel_group *group)
{
    if (thread_is_in_callback())
        return refuse("roundel_recover blocks, so a callback cannot call it");
    if (group_check_process(group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (group->agent == NULL && group->job.routes.meeting_transport != NULL)
        return refuse("a job under MPI cannot recover, since MPI does not outlive a lost rank");
    if (group->agent == NULL)
        return refuse("this job is not elastic; start it with `roundel run --min-np`, or set "
                      "ROUNDEL_MIN_RANKS");
    return ROUNDEL_OK;
}

roundel_status roundel_recover(roundel_group **group)
{
    roundel_fault fault;

    if (group == NULL || *group == NULL)
        return refuse("roundel_recover: group is NULL");
    if (elastic_check_recovery(*group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;

    roundel_group *old = *group;
    agent *agent = old->agent;
    metrics *kept = old->options.metrics;
    double began = clock_now();

    *group = NULL;
    give_up(agent, old, has_timed_out(old));
    kept->counters[COUNTER_RECOVERIES]++;
    if (next_group(agent, group, &fault) != ROUNDEL_OK) {
        free(kept);
        return report_fault(&fault);
    }
    if (*group != NULL && (*group)->rank == 0)
        log_line(&(*group)->options, LOG_WARNING,
                 "epoch %" PRIu64 " has formed after %.3f s, with size %d", (*group)->epoch,
                 clock_now() - began, roundel_size(*group));
    return ROUNDEL_OK;
}
