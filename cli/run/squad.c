#include "squad.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct squad_member {
    const audience *audience;
    int rank;
    pid_t id; /* 0 unless it is running. */
    tap output;
    tap errors;
} squad_member;

static void take(tap *from, const char *bytes, size_t length)
{
    const squad_member *member = from->user;

    member->audience->on_output(member->audience->user, member->rank,
                                from == &member->output ? STDOUT_FILENO : STDERR_FILENO, bytes,
                                length);
}

static bool is_full(const tap *from)
{
    const squad_member *member = from->user;

    return member->audience->is_full(member->audience->user);
}

static roundel_status enrol(squad *self, int rank, const child *process, roundel_fault *fault)
{
    squad_member *member = *array_last(&self->members);
    tap blank = {take, is_full, .user = member};

    *member = (squad_member){self->audience, rank, process->id, blank, blank};

    int output_error = tap_open(&member->output, self->loop, process->stdout_pipe);
    int errors_error = tap_open(&member->errors, self->loop, process->stderr_pipe);
    if (output_error != 0 || errors_error != 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot read the output of rank %d: %s", rank,
                    uv_strerror(output_error != 0 ? output_error : errors_error));
    return ROUNDEL_OK;
}

static roundel_status prepare(squad *self, const seat *seat, roundel_fault *fault)
{
    squad_member *member = calloc(1, sizeof *member);

    if (!member || !array_push(&self->members, member)) {
        free(member);
        return fail_no_memory(fault);
    }
    if (self->started++ == 0) {
        processors_find(&self->processors);
        if (!export_thread_count(threads_for_each(&self->processors, seat->local_size)))
            return fail_errno(fault, "cannot set the environment");
    }
    return export_seat(seat) ? ROUNDEL_OK : fail_errno(fault, "cannot set the environment");
}

int squad_start(squad *self, const seat *seat, char **command, bool binds, child_input input,
                roundel_fault *fault)
{
    child_plan plan = {command, input, .file_limit = self->file_limit};
    child process;

    if (prepare(self, seat, fault) != ROUNDEL_OK)
        return EXIT_FAILURE;

    cpu_set_t share = share_of(&self->processors, seat->local_rank, seat->local_size);
    if (binds && CPU_COUNT(&share) > 0)
        plan.cores = &share;

    int status = child_start(&plan, &process, fault);
    if (status != 0)
        return status;
    return enrol(self, seat->rank, &process, fault) == ROUNDEL_OK ? 0 : EXIT_FAILURE;
}

void squad_note_exit(squad *self, pid_t id, int wait_status)
{
    for (size_t i = 0; i < self->members.count; i++) {
        squad_member *member = self->members.items[i];

        if (member->id != id)
            continue;
        member->id = 0;
        tap_drain(&member->output);
        tap_drain(&member->errors);
        self->audience->on_exit(self->audience->user, member->rank, wait_status);
    }
}

void squad_call_roll(const squad *self)
{
    for (size_t i = 0; i < self->members.count; i++) {
        const squad_member *member = self->members.items[i];

        if (member->id > 0 && descendant_is_frozen(member->id))
            self->audience->on_frozen(self->audience->user, member->rank);
    }
}

/* A failure means that the process has just ended, or has changed its user; neither has a cure. */
static void signal_member(const squad_member *member, int number, bool with_group)
{
    if (member->id > 0)
        (void)kill(with_group ? -member->id : member->id, number);
}

static void signal_members(const squad *self, int number, bool with_group)
{
    for (size_t i = 0; i < self->members.count; i++)
        signal_member(self->members.items[i], number, with_group);
}

void squad_signal_rank(const squad *self, int rank, int number, bool with_group)
{
    for (size_t i = 0; i < self->members.count; i++)
        if (self->members.items[i]->rank == rank)
            signal_member(self->members.items[i], number, with_group);
}

void squad_signal_ranks(const squad *self, int number)
{
    signal_members(self, number, false);
}

void squad_signal_everything(const squad *self, int number)
{
    if (descendants_signal(number, &self->outsiders) < 0)
        signal_members(self, number, true);
}

void squad_each_tap(squad *self, void (*action)(tap *))
{
    for (size_t i = 0; i < self->members.count; i++) {
        action(&self->members.items[i]->output);
        action(&self->members.items[i]->errors);
    }
}

void squad_forget_ended(squad *self)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->members.count; i++) {
        squad_member *member = self->members.items[i];

        if (member->id > 0 || member->output.is_in_loop || member->errors.is_in_loop)
            self->members.items[kept++] = member;
        else
            free(member);
    }
    self->members.count = kept;
}

void squad_free(squad *self)
{
    for (size_t i = 0; i < self->members.count; i++)
        free(self->members.items[i]);
    free(self->members.items);
    free(self->outsiders.ids.items);
}
