#include "cluster.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "channel.h"
#include "handshake.h"
#include "local_ranks.h"

struct cluster {
    const job_spec *spec;
    uv_loop_t *loop;
    console *out;
    rank_callbacks ranks;
    child_exit_callback *on_child_exit;

    struct rlimit file_limit;
    local_ranks local;
    ARRAY(remote *) remotes;
    uv_timer_t heartbeat_timer;
    bool can_spawn;
    bool is_suspended;
    bool has_announced_exit;
    signal_mask notifications;
};

cluster *cluster_create(const job_spec *spec, uv_loop_t *loop, console *out, rank_callbacks ranks,
                        child_exit_callback *on_child_exit)
{
    cluster *self = malloc(sizeof *self);

    if (!self)
        return NULL;
    *self = (cluster){spec, loop, out, ranks, on_child_exit, .can_spawn = true};
    local_ranks_init(&self->local, loop, ranks);
    return self;
}

roundel_status cluster_open(cluster *self, roundel_fault *fault)
{
    secret_text secret;

    if (raise_file_limit(&self->file_limit, fault) != ROUNDEL_OK)
        return fault->status;
    if (!secret_invent(&secret) || setenv("ROUNDEL_SECRET", secret.string, 1) != 0)
        return fail_errno(fault, "cannot make a secret");
    if (uv_timer_init(self->loop, &self->heartbeat_timer) != 0)
        return fail_no_memory(fault);
    self->heartbeat_timer.data = self;
    return ROUNDEL_OK;
}

struct rlimit cluster_file_limit(const cluster *self)
{
    return self->file_limit;
}

int cluster_spawn_local(cluster *self, const placement *place, child_input input,
                        roundel_fault *fault)
{
    child_options options = {self->spec->command, input, .file_limit = self->file_limit};

    return local_ranks_spawn(&self->local, place, options, self->spec->binds, fault);
}

static void on_tick(uv_timer_t *timer)
{
    cluster *self = timer->data;

    for (size_t i = 0; i < self->remotes.count; i++)
        remote_tick(self->remotes.items[i]);
}

static int exit_no_memory(roundel_fault *fault)
{
    (void)fail_no_memory(fault);
    return EXIT_FAILURE;
}

int cluster_connect_apart(cluster *self, remote *own, roundel_fault *fault)
{
    int status = remote_connect(own, self->loop, self->file_limit, fault);

    /* ssh must survive the signals that stop the job, because it carries them to the agent. */
    if (status == 0 && !local_ranks_exclude(&self->local, remote_ssh_id(own)))
        status = exit_no_memory(fault);
    if (status != 0)
        remote_disconnect(own);
    return status;
}

int cluster_connect(cluster *self, const host *at, remote_callbacks callbacks, remote **out,
                    roundel_fault *fault)
{
    remote *added = remote_create(self->spec, at, self->ranks, callbacks);

    *out = NULL;
    if (!added)
        return exit_no_memory(fault);
    if (!array_push(&self->remotes, added)) {
        remote_free(added);
        return exit_no_memory(fault);
    }
    *out = added;
    if (!uv_is_active((uv_handle_t *)&self->heartbeat_timer))
        (void)uv_timer_start(&self->heartbeat_timer, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
    return cluster_connect_apart(self, added, fault);
}

bool cluster_has_remotes(const cluster *self)
{
    return self->remotes.count > 0;
}

const remote *cluster_remote_at(const cluster *self, size_t index)
{
    return index < self->remotes.count ? self->remotes.items[index] : NULL;
}

int cluster_running_count(const cluster *self)
{
    int count = local_ranks_running_count(&self->local);

    for (size_t i = 0; i < self->remotes.count; i++)
        count += remote_running_count(self->remotes.items[i]);
    return count;
}

bool cluster_has_local_rank(const cluster *self, int rank)
{
    return local_ranks_has(&self->local, rank);
}

void cluster_stop_spawning(cluster *self)
{
    self->can_spawn = false;
}

bool cluster_can_spawn(const cluster *self)
{
    return self->can_spawn;
}

static void note_exit(cluster *self, pid_t id, int wait_status)
{
    self->on_child_exit(self->ranks.user, id, wait_status);
    local_ranks_note_exit(&self->local, id, wait_status);
    for (size_t i = 0; i < self->remotes.count; i++)
        if (remote_ssh_id(self->remotes.items[i]) == id)
            remote_note_ssh_exit(self->remotes.items[i], wait_status);
}

bool cluster_reap(cluster *self)
{
    int wait_status;
    pid_t id;

    while ((id = waitpid(-1, &wait_status, WNOHANG)) > 0)
        note_exit(self, id, wait_status);
    return id == 0 || errno != ECHILD;
}

void cluster_check_frozen(cluster *self)
{
    local_ranks_check_frozen(&self->local);
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_check_frozen(self->remotes.items[i]);
}

void cluster_announce_exit(cluster *self, first_exit exited)
{
    if (self->has_announced_exit)
        return;
    self->has_announced_exit = true;
    local_ranks_announce_exit(&self->local, exited);
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_announce_exit(self->remotes.items[i], exited);
}

void cluster_notify(cluster *self, int number)
{
    self->notifications |= signal_mask_of(number);
    local_ranks_notify(&self->local, number);
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_notify(self->remotes.items[i], number);
}

void cluster_ask_to_stop(cluster *self, int number)
{
    local_ranks_ask_to_stop(&self->local, number);
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_ask_to_stop(self->remotes.items[i], number);
}

void cluster_ask_local_rank_to_leave(cluster *self, int rank)
{
    local_ranks_ask_to_leave(&self->local, rank);
}

void cluster_kill_local_rank(cluster *self, int rank)
{
    local_ranks_kill(&self->local, rank);
}

signal_mask cluster_notifications(const cluster *self)
{
    return self->notifications;
}

void cluster_signal_tree(cluster *self, int number)
{
    /* Its own SIGSTOP may not have taken effect yet. */
    if (number == WAKE_STOPPED && self->is_suspended)
        number = SIGCONT;
    if (number == SIGSTOP || number == SIGCONT)
        self->is_suspended = number == SIGSTOP;
    local_ranks_signal_tree(&self->local, number);
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_signal_tree(self->remotes.items[i], number);
}

bool cluster_is_suspended(const cluster *self)
{
    return self->is_suspended;
}

void cluster_disconnect_idle(cluster *self)
{
    cluster_stop_spawning(self);
    for (size_t i = 0; i < self->remotes.count; i++)
        if (!remote_is_running(self->remotes.items[i]))
            remote_disconnect(self->remotes.items[i]);
}

void cluster_disconnect_all(cluster *self)
{
    cluster_stop_spawning(self);
    for (size_t i = 0; i < self->remotes.count; i++) {
        remote *each = self->remotes.items[i];

        if (remote_is_running(each))
            console_log(self->out, "%s has not said that its ranks have ended; its agent ends them",
                        remote_host(each)->name);
        remote_disconnect(each);
    }
}

void cluster_each_reader(cluster *self, void (*action)(pipe_reader *))
{
    local_ranks_each_reader(&self->local, action);
    for (size_t i = 0; i < self->remotes.count; i++)
        action(remote_reader(self->remotes.items[i]));
}

void cluster_remove_remote(cluster *self, remote *closed)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->remotes.count; i++)
        if (self->remotes.items[i] != closed)
            self->remotes.items[kept++] = self->remotes.items[i];
    self->remotes.count = kept;
    remote_free(closed);
}

void cluster_remove_ended_ranks(cluster *self)
{
    local_ranks_remove_ended(&self->local);
}

void cluster_free(cluster *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < self->remotes.count; i++)
        remote_free(self->remotes.items[i]);
    free(self->remotes.items);
    local_ranks_free(&self->local);
    free(self);
}
