/* Starts the ranks, watches them, and decides when and how the job ends. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "command.h"
#include "crew.h"
#include "elastic/pool.h"
#include "guard.h"

enum {
    /* Two seconds, after which another host that has not answered is left to its agent. */
    ROUNDS_FOR_HOSTS = 2000 / KILL_ROUND_MILLISECONDS
};

/* The library reports a lost peer within a second, and the survivors should get to say so. */
static const double settling_seconds = 1;
/* One interrupt can arrive twice, as when timeout(1) signals its child and then its group. */
static const double echo_seconds = 0.1;
/* How long an interrupted job's last output may wait for a reader. */
static const double flushing_seconds = 1;

/* A job only moves down this list, and skips to the end as soon as it has no process left. */
typedef enum job_phase {
    RUNNING,
    SETTLING, /* A rank or a host has failed, or all have exited. The rest may end by themselves. */
    STOPPING, /* Everything has been asked to stop. */
    KILLING,
    FLUSHING /* Only output remains. */
} job_phase;

typedef struct supervisor {
    worker worker;
    const job_plan *plan;
    uv_timer_t timer;
    uv_prepare_t flusher;
    console out;
    crew ranks;
    fleet hosts;
    pool workers;
    job_phase phase;
    int status;
    int kill_rounds;
    double interrupted_at; /* 0 until someone asks for the job to end. */
    bool has_lost_output;
} supervisor;

static void on_timer(uv_timer_t *timer);
static void on_children_changed(supervisor *job);

static void enter(supervisor *job, job_phase phase, double seconds)
{
    job->phase = phase;
    uv_update_time(&job->worker.loop);
    /* It fails only without a callback, or on a closed timer. */
    (void)uv_timer_start(&job->timer, on_timer, (uint64_t)(seconds * 1e3), 0);
}

static void set_status(supervisor *job, int status)
{
    if (job->status == 0)
        job->status = status;
}

/* Whatever fails after this does so because it was told to stop. */
static void reach_verdict(supervisor *job)
{
    if (job->ranks.is_dismissed)
        return;
    fleet_reap(&job->hosts);
    fleet_each_tap(&job->hosts, tap_drain);
    job->ranks.is_dismissed = true;
    set_status(job, crew_report_failure(&job->ranks));
}

static void stop(supervisor *job, int number)
{
    if (job->phase >= STOPPING)
        return;
    fleet_hang_up(&job->hosts, false);
    fleet_signal_everything(&job->hosts, number);
    /* A suspended process would not act on it. */
    fleet_signal_everything(&job->hosts, SIGCONT);
    enter(job, STOPPING, job->plan->grace);
    if (plan_is_elastic(job->plan))
        on_children_changed(job);
}

static void finish(supervisor *job)
{
    fleet_each_tap(&job->hosts, tap_drain);
    fleet_each_tap(&job->hosts, tap_close);
    crew_end_output(&job->ranks);
    reach_verdict(job);
    enter(job, FLUSHING, flushing_seconds);
}

static void kill_round(supervisor *job)
{
    if (job->kill_rounds++ == KILL_ROUNDS) {
        console_say(&job->out, "some of the job's processes cannot be killed");
        set_status(job, EXIT_FAILURE);
        finish(job);
        return;
    }
    fleet_hang_up(&job->hosts, job->kill_rounds >= ROUNDS_FOR_HOSTS);
    fleet_signal_everything(&job->hosts, SIGKILL);
    enter(job, KILLING, KILL_ROUND_MILLISECONDS * 1e-3);
    fleet_each_tap(&job->hosts, tap_resume);
}

/* Ends the job for a reason other than its ranks. A failure that came earlier keeps its place. */
static void interrupt(supervisor *job, int status)
{
    reach_verdict(job);
    set_status(job, status);
    if (job->interrupted_at == 0)
        job->interrupted_at = clock_now();
    if (job->phase == FLUSHING)
        enter(job, FLUSHING, flushing_seconds);
}

static void on_stop_signal(supervisor *job, int number)
{
    bool is_impatient = number == SIGINT && job->interrupted_at > 0 &&
                        clock_now() - job->interrupted_at > echo_seconds;

    interrupt(job, EXIT_SIGNAL_BASE + number);
    if (job->phase < STOPPING)
        console_say(&job->out, "stopping the job on %s", signal_describe(number).string);
    if (job->phase == STOPPING && is_impatient)
        kill_round(job);
    stop(job, number);
}

static void on_launcher_lost(supervisor *job)
{
    interrupt(job, EXIT_FAILURE);
    if (job->phase < KILLING)
        kill_round(job);
}

static void on_children_changed(supervisor *job)
{
    if (job->phase == FLUSHING)
        return;
    /* A pool may be waiting for hosts. */
    if (!fleet_reap(&job->hosts) && (!plan_is_elastic(job->plan) || job->hosts.is_recalled))
        finish(job);
}

static void on_output(void *user, int rank, int fd, const char *bytes, size_t length)
{
    supervisor *job = user;

    crew_note_output(&job->ranks, rank, fd, bytes, length);
}

static void on_rank_exit(void *user, int rank, int wait_status)
{
    supervisor *job = user;

    if (plan_is_elastic(job->plan)) {
        pool_note_exit(&job->workers, rank, wait_status);
        return;
    }
    crew_note_exit(&job->ranks, rank, wait_status);
    if (job->phase == RUNNING && (job->ranks.has_failure || job->ranks.ended == job->plan->size))
        enter(job, SETTLING, settling_seconds);
}

static void on_frozen(void *user, int rank)
{
    pool_note_frozen(&((supervisor *)user)->workers, rank);
}

/* The news that a host's ranks have been killed comes after their output. */
static bool is_full(const void *user)
{
    const supervisor *job = user;

    return job->phase < KILLING && console_is_full(&job->out);
}

/* Ranks that fail after this do so because of it. Settling lets other hosts' troubles be heard. */
static void on_host_trouble(void *user, int status, const char *message)
{
    supervisor *job = user;

    console_say(&job->out, "%s", message);
    if (!job->ranks.has_failure) {
        job->ranks.is_dismissed = true;
        set_status(job, status);
    }
    if (job->phase == RUNNING)
        enter(job, SETTLING, job->hosts.remotes.count > 0 ? settling_seconds : 0);
}

static void on_pool_end(void *user, int status, const char *message)
{
    supervisor *job = user;

    if (message)
        console_say(&job->out, "%s", message);
    set_status(job, status);
    if (job->phase == RUNNING)
        enter(job, SETTLING, message ? 0 : settling_seconds);
}

static void on_child_exit(void *user, pid_t id, int wait_status)
{
    pool_note_child(&((supervisor *)user)->workers, id, wait_status);
}

static void on_signal(worker *worker, int number)
{
    supervisor *job = worker->user;

    if (worker_is_orphaned(worker))
        on_launcher_lost(job);
    switch (number) {
    case SIGCHLD:
        on_children_changed(job);
        break;
    case SIGUSR1:
    case SIGUSR2:
        fleet_signal_ranks(&job->hosts, number);
        break;
    case SIGTSTP:
        fleet_signal_everything(&job->hosts, SIGSTOP);
        break;
    case SIGCONT:
        fleet_signal_everything(&job->hosts, SIGCONT);
        break;
    default:
        on_stop_signal(job, number);
    }
}

static void on_timer(uv_timer_t *timer)
{
    supervisor *job = timer->data;

    switch (job->phase) {
    case RUNNING:
    case SETTLING:
        reach_verdict(job);
        stop(job, SIGTERM);
        break;
    case STOPPING:
        console_say(&job->out, "killing what has not stopped after %g s", job->plan->grace);
        kill_round(job);
        break;
    case KILLING:
        kill_round(job);
        break;
    case FLUSHING:
        if (job->interrupted_at > 0)
            _exit(job->status);
    }
}

/* A reader that has gone ends the job, as in any pipeline. A full disk costs only the output. */
static void on_output_written(void *user)
{
    supervisor *job = user;

    fleet_each_tap(&job->hosts, tap_resume);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        int error = job->out.errors[fd];

        if (error == EPIPE && job->interrupted_at == 0) {
            interrupt(job, EXIT_SIGNAL_BASE + SIGPIPE);
            stop(job, SIGTERM);
        } else if (error != 0 && error != EPIPE && !job->has_lost_output) {
            job->has_lost_output = true;
            console_say(&job->out, "cannot write the job's output: %s", strerror(error));
        }
    }
}

static void before_waiting(uv_prepare_t *flusher)
{
    supervisor *job = flusher->data;

    console_flush(&job->out);
    if (job->phase == FLUSHING && console_is_idle(&job->out))
        uv_stop(&job->worker.loop);
}

static void start(supervisor *job)
{
    struct rlimit file_limit;
    roundel_fault fault;

    job->hosts.plan = job->plan;
    job->hosts.out = &job->out;
    job->hosts.audience = (audience){on_output, on_rank_exit, on_frozen, is_full, job};
    job->hosts.on_trouble = on_host_trouble;
    job->hosts.on_child_exit = on_child_exit;
    job->workers = (pool){&job->hosts, .on_end = on_pool_end};
    if (raise_file_limit(&file_limit, &fault) != ROUNDEL_OK ||
        crew_open(&job->ranks, job->plan, &job->out, &fault) != ROUNDEL_OK) {
        job->hosts.is_recalled = true;
        on_host_trouble(job, EXIT_FAILURE, fault.message);
    } else if (plan_is_elastic(job->plan)) {
        pool_open(&job->workers, &job->worker.loop, file_limit);
    } else {
        fleet_launch(&job->hosts, &job->worker.loop, file_limit);
    }
    if (job->phase != RUNNING)
        on_children_changed(job);
}

static int work(worker *worker)
{
    supervisor *job = worker->user;

    job->timer.data = job;
    job->flusher.data = job;
    console_init(&job->out, &worker->loop, on_output_written, job);
    if (uv_timer_init(&worker->loop, &job->timer) != 0 ||
        uv_prepare_init(&worker->loop, &job->flusher) != 0 ||
        uv_prepare_start(&job->flusher, before_waiting) != 0) {
        complain("cannot watch the job");
        return EXIT_FAILURE;
    }
    start(job);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    if (job->has_lost_output || job->ranks.has_lost_logs)
        set_status(job, EXIT_FAILURE);
    return job->status;
}

static void clean_up(worker *worker)
{
    supervisor *job = worker->user;

    fleet_free(&job->hosts);
    pool_free(&job->workers);
    crew_free(&job->ranks);
}

int launch(const job_plan *plan)
{
    supervisor job = {{"rank-supervisor", work, on_signal, clean_up, .user = &job}, .plan = plan};

    return guard_run(&job.worker);
}
