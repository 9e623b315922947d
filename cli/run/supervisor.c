#include "supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "command.h"
#include "descendants.h"
#include "elastic/driver.h"
#include "macros.h"
#include "rank_table.h"
#include "reaper.h"
#include "static_job.h"
#include "wait_notice.h"

enum {
    /* After two seconds of killing, a host that has not answered is left to its agent. */
    ROUNDS_FOR_HOSTS = 2000 / KILL_ROUND_MILLISECONDS
};

/* The library reports a lost peer within a second, so by then the failures can be compared. What
 * the ranks leave running gets as long to end by itself. */
static const double settling_seconds = 1;
/* A wait that is longer than this is explained. */
static const double notice_seconds = 2;
/* One interrupt can arrive twice, as when timeout(1) signals its child and then its group. */
static const double duplicate_signal_seconds = 0.1;
/* An interrupted job's last output may wait this long for a reader. */
static const double flushing_seconds = 1;

/* A job only moves down this list, and skips to the end as soon as it has no process left. */
typedef enum job_phase {
    RUNNING,
    SETTLING, /* A rank or a host has failed, or all have exited. The rest may end by themselves. */
    WAITING,  /* The survivors of a failure have the rest of the grace period, without a signal. */
    STOPPING, /* The ranks have been asked to stop, and have the grace period for it. */
    TERMINATING, /* SIGTERM has been sent, and SIGKILL is next. */
    KILLING,
    FLUSHING /* Only output remains. */
} job_phase;

typedef struct supervisor {
    service service;
    const job_spec *spec;
    uv_loop_t *loop;
    uv_timer_t timer;
    uv_timer_t notice_timer;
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
    double grace_ends_at;  /* 0 until a grace period begins. */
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

static double grace_left(const supervisor *job)
{
    return MAX(job->grace_ends_at - clock_now(), 0);
}

static double termination_seconds(const supervisor *job)
{
    return MIN(job->spec->grace, TERMINATION_SECONDS);
}

static void log_wait(uv_timer_t *timer)
{
    supervisor *job = timer->data;

    if (job->phase < KILLING && grace_left(job) > 0)
        wait_notice_log(&job->context, MAX(grace_left(job), 1),
                        job->interrupted_at > 0 ? "press Ctrl-C to kill the job now"
                                                : "press Ctrl-C twice to kill the job now");
}

static void begin_grace(supervisor *job)
{
    job->grace_ends_at = clock_now() + job->spec->grace;
    uv_update_time(job->loop);
    (void)uv_timer_start(&job->notice_timer, log_wait, (uint64_t)(notice_seconds * 1e3), 0);
}

/* The survivors may be saving on the library's error, which any signal could cut short. */
static void wait_for_survivors(supervisor *job)
{
    begin_grace(job);
    enter(job, SETTLING, MIN(settling_seconds, job->spec->grace));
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

static int report_failure(supervisor *job)
{
    cluster_reap(job->cluster);
    cluster_each_reader(job->cluster, pipe_reader_drain);
    return rank_table_report_failure(&job->ranks);
}

/* Reports the first failure, if any. Whatever fails later does so because it was told to stop. */
static void settle_status(supervisor *job)
{
    if (job->is_status_settled)
        return;
    set_status(job, report_failure(job));
    ignore_later_failures(job);
}

static void ask_to_stop(supervisor *job, int number, job_phase phase, double seconds)
{
    if (cluster_running_count(job->cluster) == 0)
        servers_stop(static_job_servers(job->fixed));
    cluster_disconnect_idle(job->cluster);
    cluster_ask_to_stop(job->cluster, number);
    /* A suspended process would not act on it. */
    cluster_signal_tree(job->cluster, WAKE_STOPPED);
    enter(job, phase, seconds);
    if (job_is_elastic(job->spec))
        on_children_changed(job);
}

static void stop(supervisor *job, int number)
{
    if (job->phase >= STOPPING)
        return;
    begin_grace(job);
    ask_to_stop(job, number, STOPPING, job->spec->grace);
}

/* The library has told the survivors of a rank's failure, so they have had their time. They may not
 * know of anything else, such as a lost ssh connection, and then SIGTERM is their first notice. */
static void stop_survivors(supervisor *job)
{
    settle_status(job);
    if (rank_table_has_failure(&job->ranks))
        ask_to_stop(job, SIGTERM, TERMINATING, MAX(grace_left(job), termination_seconds(job)));
    else
        stop(job, SIGTERM);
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
    servers_stop(static_job_servers(job->fixed));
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
    /* Ranks that have only just died may have got the same signal as the launcher. */
    cluster_stop_spawning(job->cluster);
    if (!rank_table_has_failure(&job->ranks))
        ignore_later_failures(job);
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
    if (job->phase < KILLING && is_second_interrupt)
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

    /* An elastic job replaces a worker that fails, unless it is the one that creates the job. */
    if (!job->elastic || rank == 0 || wait_status == 0)
        cluster_announce_exit(job->cluster, (first_exit){rank, wait_status});
    if (job->elastic)
        elastic_driver_note_exit(job->elastic, rank, wait_status);
    else
        rank_table_note_exit(&job->ranks, rank, wait_status);

    bool have_all_exited = cluster_running_count(job->cluster) == 0;
    if (have_all_exited)
        servers_stop(static_job_servers(job->fixed));
    if (job->phase == RUNNING && rank_table_has_failure(&job->ranks))
        wait_for_survivors(job);
    else if (job->phase == RUNNING && have_all_exited && !job->elastic)
        enter(job, SETTLING, settling_seconds);
    else if (job->phase == WAITING && have_all_exited)
        enter(job, WAITING, MIN(settling_seconds, grace_left(job)));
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
 * theirs. A job that could not start has nothing to save. */
static void on_host_error(void *user, int status, const char *message, bool is_lost)
{
    supervisor *job = user;

    console_log(&job->out, "%s", message);
    if (!rank_table_has_failure(&job->ranks)) {
        ignore_later_failures(job);
        set_status(job, status);
    }
    if (job->phase == RUNNING && is_lost)
        wait_for_survivors(job);
    else if (job->phase == RUNNING)
        enter(job, SETTLING, cluster_has_remotes(job->cluster) ? settling_seconds : 0);
}

static void on_elastic_end(void *user, int status, const char *message)
{
    supervisor *job = user;

    if (message)
        console_log(&job->out, "%s", message);
    set_status(job, status);
    if (job->phase == RUNNING && cluster_running_count(job->cluster) > 0)
        wait_for_survivors(job);
    else if (job->phase == RUNNING)
        enter(job, SETTLING, message ? 0 : settling_seconds);
}

static void on_child_exit(void *user, pid_t id, int wait_status)
{
    supervisor *job = user;

    servers_note_child_exit(static_job_servers(job->fixed), id, wait_status);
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
        cluster_notify(job->cluster, number);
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
        if (grace_left(job) > 0 && cluster_running_count(job->cluster) > 0) {
            enter(job, WAITING, grace_left(job));
            (void)report_failure(job);
        } else {
            stop_survivors(job);
        }
        break;
    case WAITING:
        stop_survivors(job);
        break;
    case STOPPING:
        /* This also reaches a trainer whose wrapper has kept the signal to itself. */
        cluster_signal_tree(job->cluster, SIGTERM);
        enter(job, TERMINATING, termination_seconds(job));
        break;
    case TERMINATING:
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
            if (job->grace_ends_at == 0)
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
        on_host_error(job, EXIT_FAILURE, fault.message, false);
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
    job->notice_timer.data = job;
    job->flusher.data = job;
    console_init(&job->out, loop, on_output_written, job);
    job->cluster = cluster_create(job->spec, loop, &job->out, callbacks, on_child_exit);
    if (!job->cluster || uv_timer_init(loop, &job->timer) != 0 ||
        uv_timer_init(loop, &job->notice_timer) != 0 || uv_prepare_init(loop, &job->flusher) != 0 ||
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
