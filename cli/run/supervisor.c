#include "supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "clock.h"
#include "command.h"
#include "crew.h"
#include "descendants.h"
#include "signals.h"

/* The library reports a lost peer within a second, and the survivors should get to say so. */
static const double settling_seconds = 1;
/* One interrupt can arrive twice, as when timeout(1) signals its child and then its group. */
static const double echo_seconds = 0.1;
/* How long an interrupted job's last output may wait for a reader. */
static const double flushing_seconds = 1;

/* A job only moves down this list, and skips to the end as soon as it has no process left. */
typedef enum job_phase {
    RUNNING,
    SETTLING, /* A rank has failed, or all have exited. The rest may end by themselves. */
    STOPPING, /* Everything has been asked to stop. */
    KILLING,
    FLUSHING /* Only output remains. */
} job_phase;

typedef struct supervisor {
    const job_plan *plan;
    pid_t launcher;
    uv_loop_t loop;
    uv_timer_t timer;
    uv_prepare_t flusher;
    uv_signal_t signals[WATCHED_SIGNAL_COUNT];
    rendezvous place;
    console out;
    crew ranks;
    job_phase phase;
    int status;
    int kill_rounds;
    double interrupted_at; /* 0 until someone asks for the job to end. */
    bool has_lost_output;
} supervisor;

static void on_timer(uv_timer_t *timer);

static void enter(supervisor *job, job_phase phase, double seconds)
{
    job->phase = phase;
    uv_update_time(&job->loop);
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
    crew_reap(&job->ranks);
    job->ranks.is_dismissed = true;
    set_status(job, crew_report_failure(&job->ranks, &job->out));
}

static void stop(supervisor *job, int number)
{
    if (job->phase >= STOPPING)
        return;
    crew_signal_everything(&job->ranks, number);
    /* A suspended process would not act on it. */
    crew_signal_everything(&job->ranks, SIGCONT);
    enter(job, STOPPING, job->plan->grace);
}

static void finish(supervisor *job)
{
    crew_close_output(&job->ranks);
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
    crew_signal_everything(&job->ranks, SIGKILL);
    enter(job, KILLING, KILL_ROUND_MILLISECONDS * 1e-3);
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
    if (!crew_reap(&job->ranks))
        finish(job);
    else if (job->phase == RUNNING && (job->ranks.has_failure || job->ranks.running == 0))
        enter(job, SETTLING, settling_seconds);
}

static void on_signal(uv_signal_t *handle, int number)
{
    supervisor *job = handle->data;

    if (getppid() != job->launcher)
        on_launcher_lost(job);
    switch (number) {
    case SIGCHLD:
        on_children_changed(job);
        break;
    case SIGUSR1:
    case SIGUSR2:
        crew_signal_ranks(&job->ranks, number);
        break;
    case SIGTSTP:
        crew_signal_everything(&job->ranks, SIGSTOP);
        break;
    case SIGCONT:
        crew_signal_everything(&job->ranks, SIGCONT);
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

    crew_resume_output(&job->ranks);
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
        uv_stop(&job->loop);
}

/* SIGCONT announces the launcher's death, because it also wakes a supervisor that was stopped. The
 * new name keeps `killall roundel` from taking both processes at once. */
static roundel_status detach(pid_t launcher, roundel_fault *fault)
{
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        prctl(PR_SET_PDEATHSIG, SIGCONT) != 0 || prctl(PR_SET_NAME, "rank-supervisor") != 0 ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        return fail_errno(fault, "cannot set up the job's supervisor");
    if (getppid() != launcher)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "the launcher ended before its job began");
    return ROUNDEL_OK;
}

static int watch_events(supervisor *job)
{
    sigset_t watched = signals_to_watch();
    int error = uv_timer_init(&job->loop, &job->timer);

    job->timer.data = job;
    job->flusher.data = job;
    if (error == 0)
        error = uv_prepare_init(&job->loop, &job->flusher);
    if (error == 0)
        error = uv_prepare_start(&job->flusher, before_waiting);
    for (int i = 0; i < WATCHED_SIGNAL_COUNT && error == 0; i++) {
        job->signals[i].data = job;
        error = uv_signal_init(&job->loop, &job->signals[i]);
        if (error == 0 && sigismember(&watched, watched_signals[i]))
            error = uv_signal_start(&job->signals[i], on_signal, watched_signals[i]);
    }
    if (error == 0 && sigprocmask(SIG_UNBLOCK, &watched, NULL) != 0)
        error = uv_translate_sys_error(errno);
    return error;
}

static void run_job(supervisor *job)
{
    roundel_fault fault;
    int status = crew_start(&job->ranks, job->plan, &job->place, &job->out, &fault);

    if (status != 0) {
        job->ranks.is_dismissed = true;
        console_say(&job->out, "%s", fault.message);
        interrupt(job, status);
        stop(job, SIGTERM);
        on_children_changed(job);
    }
    uv_run(&job->loop, UV_RUN_DEFAULT);
    if (job->has_lost_output)
        set_status(job, EXIT_FAILURE);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* Signals are blocked first, since closing their handles makes them fatal again. */
static int close_loop(uv_loop_t *loop)
{
    sigset_t watched = signals_to_watch();

    if (sigprocmask(SIG_BLOCK, &watched, NULL) != 0)
        return uv_translate_sys_error(errno);
    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    return uv_loop_close(loop);
}

static roundel_status run_loop(supervisor *job, roundel_fault *fault)
{
    int error = uv_loop_init(&job->loop);

    if (error == 0) {
        console_init(&job->out, &job->loop, on_output_written, job);
        error = watch_events(job);
        if (error == 0)
            run_job(job);

        int closing_error = close_loop(&job->loop);
        error = error != 0 ? error : closing_error;
    }
    if (error != 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot watch the job: %s", uv_strerror(error));
    return ROUNDEL_OK;
}

int supervise(const job_plan *plan, pid_t launcher)
{
    supervisor job = {.plan = plan, .launcher = launcher, .place.socket = -1};
    roundel_fault fault;

    if (detach(launcher, &fault) != ROUNDEL_OK ||
        rendezvous_reserve(&job.place, &fault) != ROUNDEL_OK ||
        run_loop(&job, &fault) != ROUNDEL_OK) {
        complain("%s", fault.message);
        set_status(&job, EXIT_FAILURE);
    }
    rendezvous_release(&job.place);
    crew_free(&job.ranks);
    return job.status;
}
