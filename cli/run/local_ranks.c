#include "local_ranks.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct rank_process {
    const rank_callbacks *callbacks;
    int rank;
    pid_t id; /* 0 unless it is running. */
    pipe_reader output;
    pipe_reader errors;
} rank_process;

void local_ranks_init(local_ranks *self, uv_loop_t *loop, rank_callbacks callbacks)
{
    *self = (local_ranks){.loop = loop, .callbacks = callbacks};
}

static void on_data(pipe_reader *from, const char *bytes, size_t length)
{
    const rank_process *process = from->user;

    process->callbacks->on_output(process->callbacks->user, process->rank,
                                  from == &process->output ? STDOUT_FILENO : STDERR_FILENO, bytes,
                                  length);
}

static bool is_full(const pipe_reader *from)
{
    const rank_process *process = from->user;

    return process->callbacks->is_full(process->callbacks->user);
}

static roundel_status watch_output(local_ranks *self, int rank, const child *spawned,
                                   roundel_fault *fault)
{
    rank_process *process = *array_last(&self->processes);
    pipe_reader blank = {on_data, is_full, .user = process};

    *process = (rank_process){&self->callbacks, rank, spawned->id, blank, blank};

    int output_error = pipe_reader_open(&process->output, self->loop, spawned->stdout_pipe);
    int errors_error = pipe_reader_open(&process->errors, self->loop, spawned->stderr_pipe);
    if (output_error != 0 || errors_error != 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot read the output of rank %d: %s", rank,
                    uv_strerror(output_error != 0 ? output_error : errors_error));
    return ROUNDEL_OK;
}

static roundel_status prepare(local_ranks *self, const placement *place, roundel_fault *fault)
{
    rank_process *process = calloc(1, sizeof *process);

    if (!process || !array_push(&self->processes, process)) {
        free(process);
        return fail_no_memory(fault);
    }
    if (self->spawn_count++ == 0) {
        processors_find(&self->processors);
        if (!export_thread_count(threads_per_rank(&self->processors, place->local_size)))
            return fail_errno(fault, "cannot set the environment");
    }
    return export_placement(place) ? ROUNDEL_OK : fail_errno(fault, "cannot set the environment");
}

static int spawn_with_nccl_interface(const child_options *options, child *out, roundel_fault *fault)
{
    bool is_exported;

    if (!export_nccl_interface(&is_exported)) {
        fault_set_from_errno(fault, "cannot set the environment");
        return EXIT_FAILURE;
    }

    int status = child_spawn(options, out, fault);
    if (is_exported)
        withdraw_nccl_interface();
    return status;
}

int local_ranks_spawn(local_ranks *self, const placement *place, child_options options, bool binds,
                      roundel_fault *fault)
{
    child spawned;

    if (prepare(self, place, fault) != ROUNDEL_OK)
        return EXIT_FAILURE;

    cpu_set_t cores = affinity_of_rank(&self->processors, place->local_rank, place->local_size);
    if (binds && CPU_COUNT(&cores) > 0)
        options.cores = &cores;

    int status = spawn_with_nccl_interface(&options, &spawned, fault);
    if (status != 0)
        return status;
    return watch_output(self, place->rank, &spawned, fault) == ROUNDEL_OK ? 0 : EXIT_FAILURE;
}

int local_ranks_spawn_count(const local_ranks *self)
{
    return self->spawn_count;
}

bool local_ranks_exclude(local_ranks *self, pid_t id)
{
    return array_push(&self->excluded.ids, id);
}

/* The kernel may give the id to one of the job's processes next. */
static void remove_exclusion(exclusions *excluded, pid_t id)
{
    for (size_t i = 0; i < excluded->ids.count; i++) {
        if (excluded->ids.items[i] == id) {
            excluded->ids.items[i] = *array_last(&excluded->ids);
            excluded->ids.count--;
        }
    }
}

void local_ranks_note_exit(local_ranks *self, pid_t id, int wait_status)
{
    remove_exclusion(&self->excluded, id);
    for (size_t i = 0; i < self->processes.count; i++) {
        rank_process *process = self->processes.items[i];

        if (process->id != id)
            continue;
        process->id = 0;
        pipe_reader_drain(&process->output);
        pipe_reader_drain(&process->errors);
        self->callbacks.on_exit(self->callbacks.user, process->rank, wait_status);
    }
}

void local_ranks_check_frozen(const local_ranks *self)
{
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_process *process = self->processes.items[i];

        if (process->id > 0 && descendant_is_frozen(process->id))
            self->callbacks.on_frozen(self->callbacks.user, process->rank);
    }
}

/* A failure means that the process has just ended, or has changed its user; neither has a cure. */
static void signal_process(const rank_process *process, int number, bool with_group)
{
    if (process->id > 0)
        (void)kill(with_group ? -process->id : process->id, number);
}

static void signal_processes(const local_ranks *self, int number, bool with_group)
{
    for (size_t i = 0; i < self->processes.count; i++)
        signal_process(self->processes.items[i], number, with_group);
}

void local_ranks_signal_one(const local_ranks *self, int rank, int number, bool with_group)
{
    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->rank == rank)
            signal_process(self->processes.items[i], number, with_group);
}

void local_ranks_signal(const local_ranks *self, int number)
{
    signal_processes(self, number, false);
}

void local_ranks_signal_tree(const local_ranks *self, int number)
{
    if (descendants_signal(number, &self->excluded) < 0)
        signal_processes(self, number, true);
}

void local_ranks_each_reader(local_ranks *self, void (*action)(pipe_reader *))
{
    for (size_t i = 0; i < self->processes.count; i++) {
        action(&self->processes.items[i]->output);
        action(&self->processes.items[i]->errors);
    }
}

void local_ranks_remove_ended(local_ranks *self)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->processes.count; i++) {
        rank_process *process = self->processes.items[i];

        if (process->id > 0 || pipe_reader_is_in_loop(&process->output) ||
            pipe_reader_is_in_loop(&process->errors))
            self->processes.items[kept++] = process;
        else
            free(process);
    }
    self->processes.count = kept;
}

void local_ranks_free(local_ranks *self)
{
    for (size_t i = 0; i < self->processes.count; i++)
        free(self->processes.items[i]);
    free(self->processes.items);
    free(self->excluded.ids.items);
}
