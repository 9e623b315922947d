#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "signals.h"
#include "text.h"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    /* This is above what most programs open, and within the usual limit of 1024. */
    HIGH_DESCRIPTOR = 1000
};

enum {
    READ_END,
    WRITE_END
};

typedef struct pipes {
    int input[2];
    int output[2];
    int errors[2];
    int exec_failure[2]; /* Carries errno, or is closed by a successful exec. */
} pipes;

static bool reset_signals(const child_options *options)
{
    sigset_t none;

    for (int i = 0; i < WATCHED_SIGNAL_COUNT; i++)
        if (!signal_stays_ignored(watched_signals[i]) &&
            signal(watched_signals[i], SIG_DFL) == SIG_ERR)
            return false;
    for (int i = 0; i < JOB_SIGNAL_COUNT && options->ignores_job_signals; i++)
        if (signal(watched_signals[i], SIG_IGN) == SIG_ERR)
            return false;
    sigemptyset(&none);
    return signal(SIGPIPE, SIG_DFL) != SIG_ERR && sigprocmask(SIG_SETMASK, &none, NULL) == 0;
}

static bool redirect(const child_options *options, const pipes *ends)
{
    if (options->input == INPUT_PIPE && dup2(ends->input[READ_END], STDIN_FILENO) < 0)
        return false;
    if (options->input == INPUT_NONE &&
        (close(STDIN_FILENO) != 0 || open("/dev/null", O_RDONLY) != STDIN_FILENO))
        return false;
    return dup2(ends->output[WRITE_END], STDOUT_FILENO) >= 0 &&
           dup2(ends->errors[WRITE_END], STDERR_FILENO) >= 0;
}

/* Linux releases a dying process's files from the highest descriptor down. With a copy of standard
 * error up there, the supervisor hears of a death before the peers see their sockets close. Where
 * the limit forbids it, the order of deaths is merely less exact. */
static bool close_stderr_first(void)
{
    return fcntl(STDERR_FILENO, F_DUPFD, HIGH_DESCRIPTOR) >= 0 || errno == EINVAL ||
           errno == EMFILE;
}

static _Noreturn void exec_command(const child_options *options, const pipes *ends, pid_t parent)
{
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        redirect(options, ends) && setrlimit(RLIMIT_NOFILE, &options->file_limit) == 0 &&
        (!options->cores || sched_setaffinity(0, sizeof *options->cores, options->cores) == 0) &&
        close_stderr_first() && reset_signals(options))
        execvp(options->command[0], options->command);

    int code = errno;
    bool is_reported = write(ends->exec_failure[WRITE_END], &code, sizeof code) > 0;
    _exit(is_reported ? EXIT_FAILURE : EXIT_CANNOT_EXECUTE);
}

/* Signals are blocked across the fork, so that the child never runs the supervisor's handlers. */
static pid_t fork_command(const child_options *options, const pipes *ends)
{
    pid_t parent = getpid();
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, &before) != 0)
        return -1;

    pid_t id = fork();
    if (id == 0)
        exec_command(options, ends, parent);
    return sigprocmask(SIG_SETMASK, &before, NULL) == 0 ? id : -1;
}

static int take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

static void close_pipe(int ends[2])
{
    for (int i = READ_END; i <= WRITE_END; i++)
        if (ends[i] >= 0)
            close(ends[i]);
}

static const char *remedy_for(const char *program, int code)
{
    const char *extension = strrchr(program, '.');

    if (code == ENOENT && !strchr(program, '/') && access(program, X_OK) == 0)
        return "; to run the one in this folder, put ./ before it";
    if (extension != NULL && strcmp(extension, ".py") == 0 && access(program, R_OK) == 0)
        return "; to run a Python program, put python before it";
    return "";
}

static int await_exec(const child_options *options, pipes *ends, roundel_fault *fault)
{
    int code;

    close(take(&ends->exec_failure[WRITE_END]));
    if (TEMP_FAILURE_RETRY(read(ends->exec_failure[READ_END], &code, sizeof code)) != sizeof code)
        return 0;
    errno = code;
    fault_set_from_errno(fault, "cannot run %s", quote(options->command[0]).string);
    fault_set(fault, fault->status, "%s%s", fault->message, remedy_for(options->command[0], code));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

int child_spawn(const child_options *options, child *out, roundel_fault *fault)
{
    pipes ends = {{-1, -1}, {-1, -1}, {-1, -1}, {-1, -1}};
    int status = EXIT_FAILURE;
    pid_t id = -1;

    if ((options->input != INPUT_PIPE || pipe2(ends.input, O_CLOEXEC) == 0) &&
        pipe2(ends.output, O_CLOEXEC) == 0 && pipe2(ends.errors, O_CLOEXEC) == 0 &&
        pipe2(ends.exec_failure, O_CLOEXEC) == 0)
        id = fork_command(options, &ends);
    if (id < 0)
        fault_set_from_errno(fault, "cannot start another process");
    else
        status = await_exec(options, &ends, fault);
    if (status == 0)
        *out = (child){id, take(&ends.input[WRITE_END]), take(&ends.output[READ_END]),
                       take(&ends.errors[READ_END])};

    close_pipe(ends.input);
    close_pipe(ends.output);
    close_pipe(ends.errors);
    close_pipe(ends.exec_failure);
    return status;
}

roundel_status raise_file_limit(struct rlimit *original, roundel_fault *fault)
{
    if (getrlimit(RLIMIT_NOFILE, original) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){original->rlim_max, original->rlim_max}) != 0)
        return fail_errno(fault, "cannot raise the limit on open files");
    return ROUNDEL_OK;
}
