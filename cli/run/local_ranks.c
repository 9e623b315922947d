#include "local_ranks.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "descriptor.h"

enum {
    /* Nothing announces that a process has set a handler or has been adopted. */
    POLL_MILLISECONDS = 100,
    /* A rank may take this long to import its framework and set its handlers. */
    STARTUP_SECONDS = 60,
    /* An agent can get one request twice: from a scheduler, and from the supervisor. */
    REPEATED_REQUEST_SECONDS = 5
};

typedef struct rank_process {
    const rank_callbacks *callbacks;
    int rank;
    pid_t id; /* 0 unless it is running. */
    pipe_reader output;
    pipe_reader errors;
    double started_at;
    signal_mask held_signals;
} rank_process;

void local_ranks_init(local_ranks *self, uv_loop_t *loop, rank_callbacks callbacks)
{
    *self = (local_ranks){
        .loop = loop, .callbacks = callbacks, .first_exit_file = -1, .timer.data = self};
    /* It only fills in the handle. */
    (void)uv_timer_init(loop, &self->timer);
}

/* Returns whether the rank has had the signal. Without a handler, it dies of it. */
static bool try_to_notify(const rank_process *target, const process_list *all, int number)
{
    const process *found = process_list_find(all, target->id);

    if (found && descendants_signal_handlers(all, found, number))
        return true;
    if (found && clock_now() < target->started_at + STARTUP_SECONDS)
        return false;
    (void)kill(target->id, number);
    return true;
}

static bool has_held_signals(const local_ranks *self)
{
    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->held_signals != 0)
            return true;
    return false;
}

static void send_held_signals(local_ranks *self)
{
    static const int numbers[] = {SIGUSR1, SIGUSR2};
    process_list all = {0};

    if (!process_list_read(&all))
        all.count = 0;
    for (size_t i = 0; i < self->processes.count; i++) {
        rank_process *each = self->processes.items[i];

        for (size_t j = 0; j < sizeof numbers / sizeof *numbers; j++)
            if (signal_mask_has(each->held_signals, numbers[j]) &&
                try_to_notify(each, &all, numbers[j]))
                each->held_signals &= ~signal_mask_of(numbers[j]);
    }
    free(all.items);
}

static void poll_processes(uv_timer_t *timer)
{
    local_ranks *self = timer->data;

    if (has_held_signals(self))
        send_held_signals(self);
    if (self->stop_asked_at > 0)
        stop_request_poll(&self->stop, &self->excluded.ids);
    if (self->stop_asked_at > 0 || has_held_signals(self))
        (void)uv_timer_start(timer, poll_processes, POLL_MILLISECONDS, 0);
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

static roundel_status watch_output(local_ranks *self, const placement *place, const child *spawned,
                                   roundel_fault *fault)
{
    rank_process *process = *array_last(&self->processes);
    pipe_reader blank = {on_data, is_full, .user = process};

    *process = (rank_process){&self->callbacks,
                              place->rank,
                              spawned->id,
                              blank,
                              blank,
                              .started_at = clock_now(),
                              .held_signals = place->early_signals};
    if (place->early_signals != 0)
        (void)uv_timer_start(&self->timer, poll_processes, POLL_MILLISECONDS, 0);

    int output_error = pipe_reader_open(&process->output, self->loop, spawned->stdout_pipe);
    int errors_error = pipe_reader_open(&process->errors, self->loop, spawned->stderr_pipe);
    if (output_error != 0 || errors_error != 0)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot read the output of rank %d: %s",
                    place->rank, uv_strerror(output_error != 0 ? output_error : errors_error));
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
    return export_placement(place) && first_exit_offer(&self->first_exit_file)
               ? ROUNDEL_OK
               : fail_errno(fault, "cannot set the environment");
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
    return watch_output(self, place, &spawned, fault) == ROUNDEL_OK ? 0 : EXIT_FAILURE;
}

int local_ranks_spawn_count(const local_ranks *self)
{
    return self->spawn_count;
}

int local_ranks_running_count(const local_ranks *self)
{
    int count = 0;

    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->id > 0)
            count++;
    return count;
}

/* Returns 0 unless the rank is running. */
static pid_t id_of(const local_ranks *self, int rank)
{
    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->rank == rank && self->processes.items[i]->id > 0)
            return self->processes.items[i]->id;
    return 0;
}

bool local_ranks_has(const local_ranks *self, int rank)
{
    return id_of(self, rank) > 0;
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
        process->held_signals = 0;
        pipe_reader_drain(&process->output);
        pipe_reader_drain(&process->errors);
        self->callbacks.on_exit(self->callbacks.user, process->rank, wait_status);
    }
}

void local_ranks_announce_exit(const local_ranks *self, first_exit exited)
{
    first_exit_write(self->first_exit_file, exited);
}

void local_ranks_check_frozen(const local_ranks *self)
{
    for (size_t i = 0; i < self->processes.count; i++) {
        const rank_process *process = self->processes.items[i];

        if (process->id > 0 && descendant_is_frozen(process->id))
            self->callbacks.on_frozen(self->callbacks.user, process->rank);
    }
}

void local_ranks_notify(local_ranks *self, int number)
{
    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->id > 0)
            self->processes.items[i]->held_signals |= signal_mask_of(number);
    poll_processes(&self->timer);
}

void local_ranks_ask_to_stop(local_ranks *self, int number)
{
    id_list ranks = {0};

    if (self->stop_asked_at > 0 && clock_now() < self->stop_asked_at + REPEATED_REQUEST_SECONDS)
        return;
    self->stop_asked_at = clock_now();
    /* A rank that finds no room in the list is signalled by the poll, like any other child. */
    for (size_t i = 0; i < self->processes.count; i++)
        if (self->processes.items[i]->id > 0)
            (void)array_push(&ranks, self->processes.items[i]->id);
    stop_request_free(&self->stop);
    stop_request_send(&self->stop, number, &ranks);
    free(ranks.items);
    poll_processes(&self->timer);
}

void local_ranks_ask_to_leave(const local_ranks *self, int rank)
{
    pid_t id = id_of(self, rank);
    stop_request request;

    if (id == 0)
        return;
    stop_request_send(&request, SIGTERM, &(id_list){.items = &id, .count = 1});
    stop_request_free(&request);
}

/* A failure means that the process has just ended, or has changed its user; neither has a cure. */
static void signal_group(pid_t leader, int number)
{
    if (leader > 0)
        (void)kill(-leader, number);
}

void local_ranks_kill(const local_ranks *self, int rank)
{
    signal_group(id_of(self, rank), SIGKILL);
}

void local_ranks_signal_tree(const local_ranks *self, int number)
{
    if (descendants_signal(number, &self->excluded) >= 0)
        return;
    for (size_t i = 0; i < self->processes.count; i++)
        signal_group(self->processes.items[i]->id, number == WAKE_STOPPED ? SIGCONT : number);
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
    stop_request_free(&self->stop);
    if (self->loop)
        descriptor_close(&self->first_exit_file);
}
