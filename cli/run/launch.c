#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "descendants.h"
#include "signals.h"
#include "supervisor.h"

/* Otherwise one of the job's pipes or sockets would take a closed stream's number. */
static bool open_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

/* The signals stay blocked across the fork, so none is lost before the supervisor is listening.
 * An inherited SIG_IGN for SIGCHLD would throw exit statuses away. */
static bool prepare(const sigset_t *watched)
{
    return open_standard_streams() && signal(SIGCHLD, SIG_DFL) != SIG_ERR &&
           sigprocmask(SIG_BLOCK, watched, NULL) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

/* Reaps every child, since as a container's first process the launcher inherits strangers. */
static bool reap(pid_t supervisor, int *wait_status)
{
    pid_t child;

    while ((child = waitpid(-1, wait_status, WNOHANG)) > 0)
        if (child == supervisor)
            return true;
    return false;
}

static int forward_signals_until_exit(pid_t supervisor, const sigset_t *watched)
{
    int wait_status;

    while (!reap(supervisor, &wait_status)) {
        int number = sigwaitinfo(watched, NULL);

        if (number < 0 || number == SIGCHLD)
            continue;
        if (kill(supervisor, number) != 0 || (number == SIGTSTP && raise(SIGSTOP) != 0))
            complain("cannot forward %s: %s", signal_describe(number).string, strerror(errno));
    }
    return wait_status;
}

static void kill_abandoned_job(void)
{
    for (int round = 0; round < KILL_ROUNDS && descendants_signal(SIGKILL, getsid(0)) > 0; round++)
        poll(NULL, 0, KILL_ROUND_MILLISECONDS);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

int launch(const job_plan *plan)
{
    sigset_t watched = signals_to_watch();
    pid_t launcher = getpid();
    pid_t supervisor = prepare(&watched) ? fork() : -1;

    if (supervisor < 0) {
        complain("cannot start the job: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (supervisor == 0)
        return supervise(plan, launcher);

    int wait_status = forward_signals_until_exit(supervisor, &watched);
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    kill_abandoned_job();
    complain("the job's supervisor was killed by %s",
             signal_describe(WTERMSIG(wait_status)).string);
    return EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}
