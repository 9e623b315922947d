#include "crew.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"
#include "clock.h"
#include "descendants.h"
#include "signals.h"

/* Each rank costs two descriptors. The ranks themselves get the limit that the user set. */
static roundel_status raise_file_limit(struct rlimit *original, roundel_fault *fault)
{
    if (getrlimit(RLIMIT_NOFILE, original) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){original->rlim_max, original->rlim_max}) != 0)
        return fail_errno(fault, "cannot raise the limit on open files");
    return ROUNDEL_OK;
}

static speaker voice_of(int rank, int fd, bool is_tagged)
{
    speaker voice = {.fd = fd};

    if (is_tagged)
        snprintf(voice.tag, sizeof voice.tag, "[%d] ", rank);
    return voice;
}

static roundel_status enrol(crew *ranks, const child *process, const job_plan *plan, console *out,
                            roundel_fault *fault)
{
    int rank = ranks->started++;
    crew_member *member = &ranks->members[rank];

    ranks->running++;
    member->id = process->id;

    int output_error = relay_open(&member->output, process->stdout_pipe, out,
                                  voice_of(rank, STDOUT_FILENO, plan->tags_stdout));
    int errors_error =
        relay_open(&member->errors, process->stderr_pipe, out, voice_of(rank, STDERR_FILENO, true));
    if (output_error != 0 || errors_error != 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot read the output of rank %d: %s", rank,
                    uv_strerror(output_error != 0 ? output_error : errors_error));
    return ROUNDEL_OK;
}

static roundel_status allocate(crew *ranks, int size, roundel_fault *fault)
{
    ranks->members = calloc((size_t)size, sizeof *ranks->members);
    ranks->endings = calloc((size_t)size, sizeof *ranks->endings);
    return ranks->members && ranks->endings ? ROUNDEL_OK : fail_no_memory(fault);
}

int crew_start(crew *ranks, const job_plan *plan, const rendezvous *place, console *out,
               roundel_fault *fault)
{
    child_plan each = {.command = plan->command};

    if (allocate(ranks, plan->size, fault) != ROUNDEL_OK ||
        raise_file_limit(&each.file_limit, fault) != ROUNDEL_OK)
        return EXIT_FAILURE;
    for (int rank = 0; rank < plan->size; rank++) {
        child process;

        each.inherits_stdin = rank == 0;
        if (rendezvous_export(place, rank, plan->size, fault) != ROUNDEL_OK)
            return EXIT_FAILURE;

        int status = child_start(&each, &process, fault);
        if (status != 0)
            return status;
        if (enrol(ranks, &process, plan, out, fault) != ROUNDEL_OK)
            return EXIT_FAILURE;
    }
    return 0;
}

static void note_ending(crew *ranks, int rank, int wait_status)
{
    crew_member *member = &ranks->members[rank];
    bool is_failure = wait_status != 0 && !ranks->is_dismissed;

    member->id = 0;
    ranks->running--;
    ranks->has_failure |= is_failure;
    ranks->endings[rank] = (ending){
        .is_failure = is_failure,
        .wait_status = wait_status,
        .time = member->errors.ended_at > 0 ? member->errors.ended_at : clock_now(),
        .last_words = member->errors.tail,
    };
}

bool crew_reap(crew *ranks)
{
    int wait_status;
    pid_t id;

    while ((id = waitpid(-1, &wait_status, WNOHANG)) > 0)
        for (int rank = 0; rank < ranks->started; rank++)
            if (ranks->members[rank].id == id)
                note_ending(ranks, rank, wait_status);
    return id == 0 || errno != ECHILD;
}

/* A failure means that the process has just ended, or has changed its user; neither has a cure. */
static void signal_members(const crew *ranks, int number, bool with_group)
{
    for (int rank = 0; rank < ranks->started; rank++) {
        pid_t id = ranks->members[rank].id;

        if (id > 0)
            (void)kill(with_group ? -id : id, number);
    }
}

void crew_signal_ranks(const crew *ranks, int number)
{
    signal_members(ranks, number, false);
}

void crew_signal_everything(const crew *ranks, int number)
{
    if (descendants_signal(number, -1) < 0)
        signal_members(ranks, number, true);
}

static void drain_output(crew *ranks)
{
    for (int rank = 0; rank < ranks->started; rank++) {
        relay_drain(&ranks->members[rank].output);
        relay_drain(&ranks->members[rank].errors);
    }
}

int crew_report_failure(crew *ranks, console *out)
{
    drain_output(ranks);

    int rank = blame(ranks->endings, ranks->started);
    if (rank < 0)
        return 0;

    int wait_status = ranks->endings[rank].wait_status;
    if (WIFEXITED(wait_status)) {
        console_say(out, "rank %d exited with status %d", rank, WEXITSTATUS(wait_status));
        return WEXITSTATUS(wait_status);
    }
    console_say(out, "rank %d was killed by %s", rank,
                signal_describe(WTERMSIG(wait_status)).string);
    return EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

void crew_resume_output(crew *ranks)
{
    for (int rank = 0; rank < ranks->started; rank++) {
        relay_resume(&ranks->members[rank].output);
        relay_resume(&ranks->members[rank].errors);
    }
}

void crew_close_output(crew *ranks)
{
    drain_output(ranks);
    for (int rank = 0; rank < ranks->started; rank++) {
        relay_close(&ranks->members[rank].output);
        relay_close(&ranks->members[rank].errors);
    }
}

void crew_free(crew *ranks)
{
    free(ranks->members);
    free(ranks->endings);
}
