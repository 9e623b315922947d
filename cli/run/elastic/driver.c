#include "driver.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "clock.h"
#include "discovery.h"
#include "macros.h"
#include "outcome.h"
#include "run/signals.h"
#include "scale_down.h"
#include "spawner.h"
#include "stragglers.h"

enum {
    UPDATE_MILLISECONDS = 50,
    /* A joiner finds out sooner than this that there is no job, so the last of them can exit. */
    SPAWN_PAUSE_SECONDS = 5
};

struct elastic_driver {
    const job_context *job;
    job_end_callback *on_end;
    void *user;

    host_table hosts;
    worker_table workers;
    spawner spawner;
    discovery discovery;
    outcome outcome;
    stragglers stragglers;

    uv_timer_t timer;
    double started_at;
    double spawning_paused_until;
    int failures;
    bool has_hosts;
    bool is_discovery_failing;
};

static bool is_ending(const elastic_driver *self)
{
    return !cluster_can_spawn(self->job->cluster);
}

static void end_job(elastic_driver *self, int status, const char *message)
{
    cluster_stop_spawning(self->job->cluster);
    self->on_end(self->user, status, message);
}

static roundel_status use_hosts(elastic_driver *self, const host *hosts, size_t count,
                                roundel_fault *fault)
{
    if (!host_table_update(&self->hosts, hosts, count))
        return fail_no_memory(fault);
    self->has_hosts = true;
    scale_down(&self->workers, &self->hosts, self->job->out);
    return ROUNDEL_OK;
}

/* When the script fails, the hosts that it last gave stay in use, unless it has never given any. */
static void note_discovery_result(elastic_driver *self, roundel_status status,
                                  const roundel_fault *fault)
{
    if (status != ROUNDEL_OK && !self->has_hosts)
        end_job(self, EXIT_FAILURE, fault->message);
    else if (status != ROUNDEL_OK && !self->is_discovery_failing)
        console_log(self->job->out, "%s; keeping the hosts that it gave before", fault->message);
    self->is_discovery_failing = status != ROUNDEL_OK;
}

void elastic_driver_note_child_exit(elastic_driver *self, pid_t id, int wait_status)
{
    host_list found = {0};
    roundel_fault fault;

    if (!discovery_has_process(&self->discovery, id))
        return;

    roundel_status status = discovery_finish(&self->discovery, wait_status, &found, &fault);
    if (!is_ending(self)) {
        if (status == ROUNDEL_OK)
            status = use_hosts(self, found.items, found.count, &fault);
        note_discovery_result(self, status, &fault);
    }
    free(found.items);
}

static void count_failure(elastic_driver *self, const worker *failed, int status)
{
    int limit = self->job->spec->failure_limit;

    host_table_note_failure(&self->hosts, failed->host_index, worker_is_stable(failed));
    if (limit > 0 && ++self->failures >= limit)
        end_job(self, status, "that is more failures than --reset-limit allows");
}

static void end_if_no_worker_is_left(elastic_driver *self, int status)
{
    if (is_ending(self) || !spawner_has_started_job(&self->spawner) ||
        worker_table_has_job(&self->workers))
        return;
    if (outcome_finished_at(&self->outcome) == 0)
        end_job(self, status, "no worker is left, so the job is over");
    else if (outcome_status(&self->outcome) != 0)
        end_job(self, outcome_status(&self->outcome),
                "a worker failed as the job ended, so its last work may be undone");
    else
        end_job(self, 0, NULL);
}

static void on_spawn_error(void *user, const worker *failed, int status, const char *message)
{
    elastic_driver *self = user;

    if (is_ending(self) || (failed && failed->has_ended))
        return;
    if (failed)
        worker_table_mark_ended(&self->workers, failed);
    /* If this host cannot start the first worker, a retry would fail in the same way. */
    if (!failed || (!spawner_has_started_job(&self->spawner) && !failed->remote)) {
        end_job(self, status, message);
        return;
    }
    console_log(self->job->out, "%s", message);
    count_failure(self, failed, status);
    end_if_no_worker_is_left(self, status);
}

/* A young joiner may have left because the job is gone. Other joiners then take as long to find
 * that out, and until they have, each would look like a reason to spawn more. */
static void pause_spawning(elastic_driver *self, const worker *gone)
{
    double now = clock_now();
    double age = now - gone->started_at;
    double extra = gone->is_joiner && age < 2 * WORKER_STABLE_SECONDS ? age : 0;

    self->spawning_paused_until =
        MAX(self->spawning_paused_until, now + SPAWN_PAUSE_SECONDS + extra);
}

static bool has_left(const worker *exited, int wait_status)
{
    bool is_dismissed =
        WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ROUNDEL_EXIT_DISMISSED;
    bool is_terminated = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGTERM;

    return is_dismissed || (exited->is_leaving && (wait_status == 0 || is_terminated));
}

void elastic_driver_note_exit(elastic_driver *self, int worker_id, int wait_status)
{
    const worker *exited = worker_table_find(&self->workers, worker_id);
    console *out = self->job->out;
    int status = EXIT_FAILURE;

    if (!exited || is_ending(self))
        return;
    worker_table_mark_ended(&self->workers, exited);
    if (stragglers_was_killed(exited)) {
        console_log(out,
                    "killed worker %d (%s), which was frozen while the job finished without it",
                    worker_id, exited->host.name);
    } else if (has_left(exited, wait_status)) {
        if (outcome_finished_at(&self->outcome) == 0)
            console_log(out, "worker %d (%s) has left", worker_id, exited->host.name);
        if (!exited->is_leaving)
            pause_spawning(self, exited);
    } else if (wait_status == 0) {
        outcome_note_success(&self->outcome, exited->started_at, clock_now());
    } else {
        console_log(out, "worker %d (%s) %s", worker_id, exited->host.name,
                    exit_describe(wait_status).string);
        status = exit_shell_status(wait_status);
        outcome_note_failure(&self->outcome, exited->started_at, wait_status, clock_now());
        count_failure(self, exited, status);
    }
    end_if_no_worker_is_left(self, status);
}

void elastic_driver_note_frozen(elastic_driver *self, int worker_id)
{
    stragglers_note_frozen(&self->stragglers, worker_id);
}

/* A kill in the last operation lets some workers finish, and the rest need new peers to redo it. */
static bool needs_more_workers(const elastic_driver *self, double now)
{
    return outcome_finished_at(&self->outcome) == 0 ||
           (outcome_may_need_retry(&self->outcome, now) &&
            worker_table_count(&self->workers, ANY_HOST) < self->job->spec->min_workers);
}

static void update(uv_timer_t *timer)
{
    elastic_driver *self = timer->data;
    const job_spec *spec = self->job->spec;
    double now = clock_now();
    roundel_fault fault;

    if (is_ending(self))
        return;
    worker_table_remove_ended(&self->workers);
    if (!needs_more_workers(self, now)) {
        stragglers_poll(&self->stragglers, outcome_finished_at(&self->outcome), now);
        return;
    }

    if (discovery_poll(&self->discovery, &fault) != ROUNDEL_OK)
        note_discovery_result(self, ROUNDEL_ERROR_SYSTEM, &fault);
    if (now >= self->spawning_paused_until)
        spawner_fill_slots(&self->spawner);
    if (!spawner_has_started_job(&self->spawner) && !is_ending(self) &&
        now > self->started_at + spec->start_timeout) {
        fault_set(&fault, ROUNDEL_ERROR_TIMEOUT,
                  "the job has not had hosts for %d workers within the start timeout of %g s",
                  spec->initial_workers, spec->start_timeout);
        end_job(self, EXIT_FAILURE, fault.message);
    }
}

elastic_driver *elastic_driver_create(const job_context *job, job_end_callback *on_end, void *user)
{
    const job_spec *spec = job->spec;
    elastic_driver *self = malloc(sizeof *self);

    if (!self)
        return NULL;
    *self = (elastic_driver){job, on_end, user, .timer.data = self, .started_at = clock_now()};
    host_table_init(&self->hosts, spec, job->out);
    worker_table_init(&self->workers, job->cluster);
    spawner_init(&self->spawner, job, &self->hosts, &self->workers, on_spawn_error, self);
    discovery_init(&self->discovery, spec->discovery_command, MAX(spec->slots_per_host, 1),
                   cluster_file_limit(job->cluster));
    stragglers_init(&self->stragglers, job, &self->workers);
    return self;
}

roundel_status elastic_driver_start(elastic_driver *self, roundel_fault *fault)
{
    const job_context *job = self->job;

    if (!job->spec->discovery_command &&
        use_hosts(self, job->hosts, job->host_count, fault) != ROUNDEL_OK)
        return fault->status;
    if (!export_number("ROUNDEL_MIN_RANKS", job->spec->min_workers) ||
        uv_timer_init(job->loop, &self->timer) != 0 ||
        uv_timer_start(&self->timer, update, 0, UPDATE_MILLISECONDS) != 0)
        return fail_no_memory(fault);
    return ROUNDEL_OK;
}

void elastic_driver_free(elastic_driver *self)
{
    if (!self)
        return;
    discovery_free(&self->discovery);
    spawner_free(&self->spawner);
    worker_table_free(&self->workers);
    host_table_free(&self->hosts);
    free(self);
}
