#include "reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "command.h"
#include "descendants.h"

/* A scheduler signals the processes of a control group one by one, within this time. */
static const double twin_signal_seconds = 1;

/* The reaper relays each job signal as a real-time signal, so that the service can tell it from one
 * that it got itself. */
static int relay_of(int number)
{
    for (int i = 0; i < JOB_SIGNAL_COUNT; i++)
        if (watched_signals[i] == number)
            return SIGRTMIN + i;
    return number;
}

static sigset_t with_relays(sigset_t set)
{
    for (int i = 0; i < JOB_SIGNAL_COUNT; i++)
        sigaddset(&set, relay_of(watched_signals[i]));
    return set;
}

/* Without this, one of the job's pipes or sockets would take a closed stream's number. */
static bool open_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

/* The signals stay blocked across the fork, so none is lost before the service is listening.
 * An inherited SIG_IGN for SIGCHLD would throw exit statuses away. */
static bool prepare(const sigset_t *watched)
{
    return open_standard_streams() && signal(SIGCHLD, SIG_DFL) != SIG_ERR &&
           sigprocmask(SIG_BLOCK, watched, NULL) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

/* Reaps every child, because as a container's first process the reaper inherits unrelated ones. */
static bool reap(pid_t service_id, int *wait_status)
{
    pid_t child;

    while ((child = waitpid(-1, wait_status, WNOHANG)) > 0)
        if (child == service_id)
            return true;
    return false;
}

static int forward_signals_until_exit(pid_t service_id, const sigset_t *watched)
{
    int wait_status;

    while (!reap(service_id, &wait_status)) {
        int number = sigwaitinfo(watched, NULL);

        if (number < 0 || number == SIGCHLD)
            continue;
        if (kill(service_id, relay_of(number)) != 0 || (number == SIGTSTP && raise(SIGSTOP) != 0))
            complain("cannot forward %s: %s", signal_describe(number).string, strerror(errno));
    }
    return wait_status;
}

static void kill_abandoned_job(void)
{
    exclusions own_session = {.session = getsid(0)};

    for (int round = 0; round < KILL_ROUNDS && descendants_signal(SIGKILL, &own_session) > 0;
         round++)
        poll(NULL, 0, KILL_ROUND_MILLISECONDS);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

bool service_is_orphaned(const service *self)
{
    return getppid() != self->reaper;
}

/* SIGCONT announces the reaper's death, because it also wakes a service that was stopped. */
static int detach(const service *self)
{
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        prctl(PR_SET_PDEATHSIG, SIGCONT) != 0 || prctl(PR_SET_NAME, self->name) != 0 ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        return uv_translate_sys_error(errno);
    return service_is_orphaned(self) ? UV_ESRCH : 0;
}

static void on_job_signal(service *self, int index, bool is_relayed)
{
    double *twin_at = &self->unpaired_at[index][!is_relayed];
    double now = clock_now();

    if (*twin_at > 0 && now - *twin_at < twin_signal_seconds) {
        *twin_at = 0;
        return;
    }
    self->unpaired_at[index][is_relayed] = now;
    self->on_signal(self, watched_signals[index]);
}

static void on_signal(uv_signal_t *handle, int number)
{
    service *self = handle->data;

    if (relay_of(number) == number)
        self->on_signal(self, number);
    else
        on_job_signal(self, relay_of(number) - SIGRTMIN, false);
}

static void on_relay(uv_signal_t *handle, int number)
{
    on_job_signal(handle->data, number - SIGRTMIN, true);
}

static int watch_signals(service *self, const sigset_t *watched)
{
    int error = 0;

    for (int i = 0; i < WATCHED_SIGNAL_COUNT && error == 0; i++) {
        self->signals[i].data = self;
        error = uv_signal_init(&self->loop, &self->signals[i]);
        if (error == 0 && sigismember(watched, watched_signals[i]))
            error = uv_signal_start(&self->signals[i], on_signal, watched_signals[i]);
    }
    for (int i = 0; i < JOB_SIGNAL_COUNT && error == 0; i++) {
        self->relays[i].data = self;
        error = uv_signal_init(&self->loop, &self->relays[i]);
        if (error == 0)
            error = uv_signal_start(&self->relays[i], on_relay, relay_of(watched_signals[i]));
    }
    if (error == 0 && sigprocmask(SIG_UNBLOCK, watched, NULL) != 0)
        error = uv_translate_sys_error(errno);
    return error;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* Signals are blocked first, since closing their handles makes them fatal again. Even a blocked
 * SIGCONT cancels the stop with which a tracer such as LeakSanitizer attaches at the exit. */
static int close_loop(uv_loop_t *loop, const sigset_t *watched)
{
    if (sigprocmask(SIG_BLOCK, watched, NULL) != 0 || prctl(PR_SET_PDEATHSIG, 0) != 0)
        return uv_translate_sys_error(errno);
    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    return uv_loop_close(loop);
}

static int run_service(service *self, const sigset_t *watched)
{
    int status = 0;
    int error = detach(self);

    if (error == 0)
        error = uv_loop_init(&self->loop);
    if (error == 0) {
        error = watch_signals(self, watched);
        if (error == 0)
            status = self->run(self, &self->loop);

        int closing_error = close_loop(&self->loop, watched);
        error = error != 0 ? error : closing_error;
        self->clean_up(self);
    }
    if (error != 0)
        complain("cannot watch the job: %s", uv_strerror(error));
    return error != 0 && status == 0 ? EXIT_FAILURE : status;
}

int reaper_run(service *self)
{
    sigset_t watched = with_relays(signals_to_watch());

    self->reaper = getpid();

    pid_t service_id = prepare(&watched) ? fork() : -1;
    if (service_id < 0) {
        complain("cannot start the job: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (service_id == 0)
        return run_service(self, &watched);

    int wait_status = forward_signals_until_exit(service_id, &watched);
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    kill_abandoned_job();
    complain("the job's supervisor %s", exit_describe(wait_status).string);
    return exit_shell_status(wait_status);
}
