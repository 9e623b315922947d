#include "stop_request.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    /* A filter gets the time between these polls to pass on the end of its input. */
    IDLE_POLLS = 3
};

static void signal_child(stop_request *self, const process_list *all, const process *child);

/* A process that cannot be recorded is left to the signals that end the grace period. */
static bool send_once(stop_request *self, pid_t id, int number)
{
    if (id_list_has(&self->signalled, id) || !array_push(&self->signalled, id))
        return false;
    self->idle_polls = 0;
    return kill(id, number) == 0;
}

static bool is_deferred(const stop_request *self, pid_t id)
{
    for (size_t i = 0; i < self->deferred.count; i++)
        if (self->deferred.items[i].id == id)
            return true;
    return false;
}

static void defer(stop_request *self, pid_t id, bool is_filter)
{
    if (!is_deferred(self, id))
        (void)array_push(&self->deferred, (deferred_process){.id = id, .is_filter = is_filter});
}

/* A shell does nothing about a signal until its command has ended, unless it dies of it. time(1)
 * and system() ignore Ctrl-C, since they expect a terminal to send it to the command too. */
static bool is_wrapper(const process *self, int number)
{
    return process_is_shell(self) ||
           (signal_mask_has(self->ignored, number) && process_waits_for_child(self));
}

/* A script's trap runs at once only if the command is in the background, and then it usually passes
 * the signal on. Shells start such commands with SIGINT and SIGQUIT ignored. A trainer may set a
 * handler for the first, and bash always ignores the second. */
static bool is_left_to_trap(const process *wrapper, const process *child, int number)
{
    return signal_mask_has(wrapper->caught, number) &&
           signal_mask_has(child->ignored, process_is_shell(child) ? SIGINT : SIGQUIT);
}

static void signal_with_commands(stop_request *self, const process_list *all, const process *target,
                                 int number)
{
    /* This has to be asked while the process is still alive. */
    bool has_commands = is_wrapper(target, number);

    if (!send_once(self, target->id, number) || !has_commands)
        return;
    for (const process *each = all->items; each < all->items + all->count; each++)
        if (each->parent == target->id && !is_left_to_trap(target, each, number))
            signal_child(self, all, each);
}

/* A script's background commands ignore Ctrl-C, and would sit out the grace period. */
static int signal_for(const stop_request *self, const process *target)
{
    return signal_mask_has(target->ignored, self->number) ? SIGTERM : self->number;
}

/* If the tee in `train | tee log` died, so would the trainer, at its next line of output. A handler
 * proves nothing, since Python has one for Ctrl-C that ends the program. */
static void signal_child(stop_request *self, const process_list *all, const process *child)
{
    if (process_reads_pipe(child))
        defer(self, child->id, true);
    else
        signal_with_commands(self, all, child, signal_for(self, child));
}

/* A running rank may need what it has detached. Each rank leads a process group. */
static void defer_daemons(stop_request *self, const process_list *all, const id_list *ranks)
{
    pid_t caller = getpid();
    pid_t session = getsid(0);

    for (const process *each = all->items; each < all->items + all->count; each++)
        if (each->parent == caller && !id_list_has(ranks, each->id) &&
            (each->session != session || id_list_has(ranks, each->group)))
            defer(self, each->id, false);
}

void stop_request_send(stop_request *self, int number, const id_list *ranks)
{
    process_list all = {0};

    *self = (stop_request){.number = number};
    if (!process_list_read(&all))
        all.count = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        const process *rank = process_list_find(&all, ranks->items[i]);

        if (rank)
            signal_with_commands(self, &all, rank, number);
        else
            (void)send_once(self, ranks->items[i], number);
    }
    if (all.count > 0 && ranks->count > 0)
        defer_daemons(self, &all, ranks);
    free(all.items);
}

static bool is_any_signalled_alive(const stop_request *self, const process_list *all)
{
    for (size_t i = 0; i < all->count; i++)
        if (!all->items[i].is_zombie && id_list_has(&self->signalled, all->items[i].id))
            return true;
    return false;
}

/* Signalling a filter may defer its commands, which moves the list. */
static void signal_filters(stop_request *self, const process_list *all)
{
    for (size_t i = 0; i < self->deferred.count; i++) {
        deferred_process *each = &self->deferred.items[i];
        const process *filter = each->is_filter ? process_list_find(all, each->id) : NULL;

        if (filter && !id_list_has(&self->signalled, filter->id) &&
            process_input_has_ended(filter) && ++each->polls_without_input > IDLE_POLLS)
            signal_with_commands(self, all, filter, signal_for(self, filter));
    }
}

static void signal_orphans(stop_request *self, const process_list *all, const id_list *excluded)
{
    pid_t caller = getpid();
    bool is_idle = self->idle_polls >= IDLE_POLLS;

    for (size_t i = 0; i < all->count; i++) {
        const process *each = &all->items[i];

        if (each->parent != caller || id_list_has(excluded, each->id) ||
            id_list_has(&self->signalled, each->id))
            continue;
        if (is_idle)
            signal_with_commands(self, all, each, signal_for(self, each));
        else if (!is_deferred(self, each->id))
            signal_child(self, all, each);
    }
}

void stop_request_poll(stop_request *self, const id_list *excluded)
{
    process_list all = {0};

    if (process_list_read(&all)) {
        signal_filters(self, &all);
        signal_orphans(self, &all, excluded);
        self->idle_polls = is_any_signalled_alive(self, &all) ? 0 : self->idle_polls + 1;
    }
    free(all.items);
}

void stop_request_free(stop_request *self)
{
    free(self->signalled.items);
    free(self->deferred.items);
    *self = (stop_request){0};
}
