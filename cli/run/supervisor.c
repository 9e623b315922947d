#include "supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "command.h"
#include "descendants.h"
#include "elastic/driver.h"
#include "rank_table.h"
#include "reaper.h"
#include "static_job.h"

enum {
    /* After two seconds of killing, a host that has not answered is left to its agent. */
    ROUNDS_FOR_HOSTS = 2000 / KILL_ROUND_MILLISECONDS
};

/* The library reports a lost peer within a second, and the survivors should get to say so. */
static const double settling_seconds = 1;
/* One interrupt can arrive twice, as when timeout(1) signals its child and then its group. */
static const double duplicate_signal_seconds = 0.1;
/* An interrupted job's last output may wait this long for a reader. */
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
    service service;
    const job_spec *spec;
    uv_loop_t *loop;
    uv_timer_t timer;
    uv_prepare_t flusher;
    console out;
    rank_table ranks;
    cluster *cluster;
    host localhost;
    job_context context;
    /* One of these two starts the ranks, and the other is NULL. */
    static_job *fixed;
    elastic_driver *elastic;
    job_phase phase;
    int status;
    bool is_status_settled;
    int kill_rounds;
    double interrupted_at; /* 0 until someone asks for the job to end. */
    bool has_lost_output;
} supervisor;

static void on_timer(uv_timer_t *timer);
static void on_children_changed(supervisor *job);

static void enter(supervisor *job, job_phase phase, double seconds)
{
    job->phase = phase;
    uv_update_time(job->loop);
    /* It fails only without a callback, or on a closed timer. */
    (void)uv_timer_start(&job->timer, on_timer, (uint64_t)(seconds * 1e3), 0);
}

static void set_status(supervisor *job, int status)
{
    if (job->status == 0)
        job->status = status;
}

static void ignore_later_failures(supervisor *job)
{
    job->is_status_settled = true;
    rank_table_ignore_failures(&job->ranks);
}

/* Reports the first failure, if any. Whatever fails later does so because it was told to stop. */
static void settle_status(supervisor *job)
{
    if (job->is_status_settled)
        return;
    cluster_reap(job->cluster);
    cluster_each_reader(job->cluster, pipe_reader_drain);
    ignore_later_failures(job);
    set_status(job, rank_table_report_failure(&job->ranks));
}

static void stop(supervisor *job, int number)
{
    if (job->phase >= STOPPING)
        return;
    cluster_disconnect_idle(job->cluster);
    cluster_signal_tree(job->cluster, number);
    /* A suspended process would not act on it. */
    cluster_signal_tree(job->cluster, SIGCONT);
    enter(job, STOPPING, job->spec->grace);
    if (job_is_elastic(job->spec))
        on_children_changed(job);
}

static void finish(supervisor *job)
{
    cluster_each_reader(job->cluster, pipe_reader_drain);
    cluster_each_reader(job->cluster, pipe_reader_close);
    rank_table_end_output(&job->ranks);
    settle_status(job);
    enter(job, FLUSHING, flushing_seconds);
}

static void kill_round(supervisor *job)
{
    if (job->kill_rounds++ == KILL_ROUNDS) {
        console_log(&job->out, "some of the job's processes cannot be killed");
        set_status(job, EXIT_FAILURE);
        finish(job);
        return;
    }
    if (job->kill_rounds >= ROUNDS_FOR_HOSTS)
        cluster_disconnect_all(job->cluster);
    else
        cluster_disconnect_idle(job->cluster);
    cluster_signal_tree(job->cluster, SIGKILL);
    enter(job, KILLING, KILL_ROUND_MILLISECONDS * 1e-3);
    cluster_each_reader(job->cluster, pipe_reader_resume);
}

/* Ends the job for a reason other than its ranks. A failure that came earlier keeps its place. */
static void interrupt(supervisor *job, int status)
{
    settle_status(job);
    set_status(job, status);
    if (job->interrupted_at == 0)
        job->interrupted_at = clock_now();
    if (job->phase == FLUSHING)
        enter(job, FLUSHING, flushing_seconds);
}

static void on_stop_signal(supervisor *job, int number)
{
    bool is_second_interrupt = number == SIGINT && job->interrupted_at > 0 &&
                               clock_now() - job->interrupted_at > duplicate_signal_seconds;

    interrupt(job, EXIT_SIGNAL_BASE + number);
    if (job->phase < STOPPING)
        console_log(&job->out, "stopping the job on %s", signal_describe(number).string);
    if (job->phase == STOPPING && is_second_interrupt)
        kill_round(job);
    stop(job, number);
}

static void on_reaper_lost(supervisor *job)
{
    interrupt(job, EXIT_FAILURE);
    if (job->phase < KILLING)
        kill_round(job);
}

static void on_children_changed(supervisor *job)
{
    if (job->phase == FLUSHING)
        return;
    /* An elastic job may have no child while it waits for hosts. */
    if (!cluster_reap(job->cluster) &&
        (!job_is_elastic(job->spec) || !cluster_can_spawn(job->cluster)))
        finish(job);
}

static void on_output(void *user, int rank, int fd, const char *bytes, size_t length)
{
    supervisor *job = user;

    rank_table_note_output(&job->ranks, rank, fd, bytes, length);
}

static void on_rank_exit(void *user, int rank, int wait_status)
{
    supervisor *job = user;

    if (job->elastic) {
        elastic_driver_note_exit(job->elastic, rank, wait_status);
        return;
    }
    rank_table_note_exit(&job->ranks, rank, wait_status);
    if (job->phase == RUNNING &&
        (rank_table_has_failure(&job->ranks) || rank_table_have_all_exited(&job->ranks)))
        enter(job, SETTLING, settling_seconds);
}

static void on_frozen(void *user, int rank)
{
    supervisor *job = user;

    if (job->elastic)
        elastic_driver_note_frozen(job->elastic, rank);
}

/* Output is always read while killing, because the exits of a host's ranks come after it. */
static bool is_full(const void *user)
{
    const supervisor *job = user;

    return job->phase < KILLING && console_is_full(&job->out);
}

/* Ranks that fail after a host's error do so because of it. Settling lets other hosts report
 * theirs. */
static void on_host_error(void *user, int status, const char *message)
{
    supervisor *job = user;

    console_log(&job->out, "%s", message);
    if (!rank_table_has_failure(&job->ranks)) {
        ignore_later_failures(job);
        set_status(job, status);
    }
    if (job->phase == RUNNING)
        enter(job, SETTLING, cluster_has_remotes(job->cluster) ? settling_seconds : 0);
}

static void on_elastic_end(void *user, int status, const char *message)
{
    supervisor *job = user;

    if (message)
        console_log(&job->out, "%s", message);
    set_status(job, status);
    if (job->phase == RUNNING)
        enter(job, SETTLING, message ? 0 : settling_seconds);
}

static void on_child_exit(void *user, pid_t id, int wait_status)
{
    supervisor *job = user;

    if (job->elastic)
        elastic_driver_note_child_exit(job->elastic, id, wait_status);
}

static void on_signal(service *service, int number)
{
    supervisor *job = service->user;

    if (service_is_orphaned(service))
        on_reaper_lost(job);
    switch (number) {
    case SIGCHLD:
        on_children_changed(job);
        break;
    case SIGUSR1:
    case SIGUSR2:
        cluster_signal_ranks(job->cluster, number);
        break;
    case SIGTSTP:
        cluster_signal_tree(job->cluster, SIGSTOP);
        break;
    case SIGCONT:
        cluster_signal_tree(job->cluster, SIGCONT);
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
        settle_status(job);
        stop(job, SIGTERM);
        break;
    case STOPPING:
        console_log(&job->out, "killing what has not stopped after %g s", job->spec->grace);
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

    cluster_each_reader(job->cluster, pipe_reader_resume);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        int error = console_error(&job->out, fd);

        if (error == EPIPE && job->interrupted_at == 0) {
            interrupt(job, EXIT_SIGNAL_BASE + SIGPIPE);
            stop(job, SIGTERM);
        } else if (error != 0 && error != EPIPE && !job->has_lost_output) {
            job->has_lost_output = true;
            console_log(&job->out, "cannot write the job's output: %s", strerror(error));
        }
    }
}

static void before_waiting(uv_prepare_t *flusher)
{
    supervisor *job = flusher->data;

    console_flush(&job->out);
    if (job->phase == FLUSHING && console_is_idle(&job->out))
        uv_stop(job->loop);
}

static roundel_status start_ranks(supervisor *job, roundel_fault *fault)
{
    if (cluster_open(job->cluster, fault) != ROUNDEL_OK ||
        rank_table_open(&job->ranks, job->spec, &job->out, fault) != ROUNDEL_OK)
        return fault->status;
    if (job_is_elastic(job->spec)) {
        job->elastic = elastic_driver_create(&job->context, on_elastic_end, job);
        return job->elastic ? elastic_driver_start(job->elastic, fault) : fail_no_memory(fault);
    }
    job->fixed = static_job_create(&job->context, on_host_error, job);
    if (!job->fixed)
        return fail_no_memory(fault);
    static_job_start(job->fixed);
    return ROUNDEL_OK;
}

static void start(supervisor *job)
{
    const host_list *listed = &job->spec->hosts;
    roundel_fault fault;

    job->localhost = (host){"localhost", job->spec->size, .is_local = true};
    job->context = (job_context){
        .spec = job->spec,
        .hosts = listed->count > 0 ? listed->items : &job->localhost,
        .host_count = listed->count > 0 ? listed->count : 1,
        .loop = job->loop,
        .out = &job->out,
        .cluster = job->cluster,
    };
    if (start_ranks(job, &fault) != ROUNDEL_OK) {
        cluster_stop_spawning(job->cluster);
        on_host_error(job, EXIT_FAILURE, fault.message);
    }
    /* If nothing was spawned, no SIGCHLD will come to end the job. */
    if (job->phase != RUNNING)
        on_children_changed(job);
}

static int run(service *service, uv_loop_t *loop)
{
    supervisor *job = service->user;
    rank_callbacks callbacks = {on_output, on_rank_exit, on_frozen, is_full, job};

    job->loop = loop;
    job->timer.data = job;
    job->flusher.data = job;
    console_init(&job->out, loop, on_output_written, job);
    job->cluster = cluster_create(job->spec, loop, &job->out, callbacks, on_child_exit);
    if (!job->cluster || uv_timer_init(loop, &job->timer) != 0 ||
        uv_prepare_init(loop, &job->flusher) != 0 ||
        uv_prepare_start(&job->flusher, before_waiting) != 0) {
        complain("cannot watch the job");
        return EXIT_FAILURE;
    }
    start(job);
    uv_run(loop, UV_RUN_DEFAULT);
    if (job->has_lost_output || rank_table_has_lost_logs(&job->ranks))
        set_status(job, EXIT_FAILURE);
    return job->status;
}

static void clean_up(service *service)
{
    supervisor *job = service->user;

    cluster_free(job->cluster);
    static_job_free(job->fixed);
    elastic_driver_free(job->elastic);
    rank_table_free(&job->ranks);
}

int supervisor_run(const job_spec *spec)
{
    supervisor job = {{"rank-supervisor", run, on_signal, clean_up, .user = &job}, .spec = spec};

    return reaper_run(&job.service);
}
