/* `roundel agent`, which `roundel run` starts on each other host. It runs that host's ranks and
 * decides nothing, except to stop them when it no longer hears from the supervisor. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "channel.h"
#include "command.h"
#include "descriptor.h"
#include "local_ranks.h"
#include "macros.h"
#include "reaper.h"
#include "rendezvous.h"
#include "text.h"

enum {
    FULL_BYTES = 256 << 10
};

typedef struct agent {
    service service;
    uv_loop_t *loop;
    uv_timer_t timer;
    uv_prepare_t before_poll;
    channel supervisor;
    local_ranks ranks;
    struct rlimit file_limit;
    agent_config config;
    ARRAY(char *) command;
    int port_socket;
    bool has_failed;
    bool is_done;
    bool has_lost_supervisor;
    bool is_cut_off; /* The supervisor fell silent, and did not hang up. */
    bool is_stopping;
    bool is_killing;
    int kill_rounds;
} agent;

static void ask_to_stop_alone(uv_timer_t *timer);

static void start_timer(agent *self, uv_timer_cb callback, double seconds)
{
    (void)uv_timer_start(&self->timer, callback, (uint64_t)(seconds * 1e3), 0);
}

static void on_output(void *user, int rank, int fd, const char *bytes, size_t length)
{
    agent *self = user;

    channel_send(&self->supervisor, fd == STDOUT_FILENO ? FRAME_OUTPUT : FRAME_ERRORS, rank, bytes,
                 length);
}

static void on_rank_exit(void *user, int rank, int wait_status)
{
    agent *self = user;

    channel_send(&self->supervisor, FRAME_EXIT, rank, &wait_status, sizeof wait_status);
    if (self->has_lost_supervisor && !self->is_stopping && !self->is_killing &&
        local_ranks_running_count(&self->ranks) == 0)
        start_timer(self, ask_to_stop_alone, 0);
}

static void on_frozen(void *user, int rank)
{
    agent *self = user;

    channel_send(&self->supervisor, FRAME_FROZEN, rank, NULL, 0);
}

static bool is_full(const void *user)
{
    const agent *self = user;

    return channel_unsent_bytes(&self->supervisor) >= FULL_BYTES;
}

static int started(const agent *self)
{
    return local_ranks_spawn_count(&self->ranks);
}

static void reap(agent *self)
{
    int wait_status;
    pid_t id;

    while ((id = waitpid(-1, &wait_status, WNOHANG)) > 0)
        local_ranks_note_exit(&self->ranks, id, wait_status);

    bool has_more_to_start = !self->has_failed && !self->has_lost_supervisor &&
                             (started(self) == 0 || started(self) < self->config.rank_count);
    if (id == 0 || has_more_to_start || self->is_done)
        return;
    local_ranks_each_reader(&self->ranks, pipe_reader_drain);
    local_ranks_each_reader(&self->ranks, pipe_reader_close);
    channel_send(&self->supervisor, FRAME_DONE, 0, NULL, 0);
    self->is_done = true;
}

static void report_failure(agent *self, int status, const roundel_fault *fault)
{
    channel_send_text(&self->supervisor, FRAME_FAILURE, status, fault->message);
    self->has_failed = true;
    reap(self);
}

static void kill_round(uv_timer_t *timer)
{
    agent *self = timer->data;

    self->is_killing = true;
    start_timer(self, kill_round, KILL_ROUND_MILLISECONDS * 1e-3);
    local_ranks_signal_tree(&self->ranks, SIGKILL);
    reap(self);
    if (self->kill_rounds++ == KILL_ROUNDS)
        self->is_done = true;
}

static void terminate(uv_timer_t *timer)
{
    agent *self = timer->data;

    local_ranks_signal_tree(&self->ranks, SIGTERM);
    start_timer(self, kill_round, MIN(self->config.grace, TERMINATION_SECONDS));
}

static void ask_to_stop(agent *self, int number)
{
    self->is_stopping = true;
    local_ranks_ask_to_stop(&self->ranks, number);
}

static void ask_to_stop_alone(uv_timer_t *timer)
{
    agent *self = timer->data;

    if (!self->is_stopping)
        ask_to_stop(self, SIGTERM);
    /* A suspended process would not act on it. */
    local_ranks_signal_tree(&self->ranks, WAKE_STOPPED);
    start_timer(self, terminate, self->config.grace);
}

/* If the network has failed, the ranks are saving on the library's error, and must get no signal.
 * If only ssh has, they know nothing until SIGTERM. So each gets a grace period. An elastic worker
 * would then train on in a slot that is given to another, and so is asked at once. */
static void on_supervisor_lost(channel *supervisor)
{
    agent *self = supervisor->user;
    bool may_be_saving = !self->is_stopping && (self->is_cut_off || !self->config.is_elastic) &&
                         local_ranks_running_count(&self->ranks) > 0;

    self->has_lost_supervisor = true;
    if (self->is_killing)
        start_timer(self, kill_round, 0);
    else
        start_timer(self, ask_to_stop_alone, may_be_saving ? self->config.grace : 0);
    reap(self);
}

static void on_tick(uv_timer_t *timer)
{
    agent *self = timer->data;

    self->is_cut_off = !channel_tick(&self->supervisor, self->config.timeout_ticks);
    if (self->is_cut_off)
        channel_close(&self->supervisor);
}

/* sshd tells at which address it was reached: "CLIENT PORT SERVER PORT". */
static const endpoint *ssh_server_address(endpoint *out)
{
    const char *connection = getenv("SSH_CONNECTION");
    endpoint_text word;

    if (!connection || sscanf(connection, "%*s %*s %79s", word.string) != 1)
        return NULL;
    return endpoint_parse(out, word.string, 0) ? out : NULL;
}

static roundel_status prepare(agent *self, roundel_fault *fault)
{
    host_identity here = host_identity_local();
    endpoint called;
    int port = 0;

    if (!array_push(&self->command, NULL))
        return fail_no_memory(fault);
    if (raise_file_limit(&self->file_limit, fault) != ROUNDEL_OK ||
        (!self->config.is_single_host &&
         rendezvous_address(ssh_server_address(&called), &here.address, fault) != ROUNDEL_OK) ||
        (self->config.has_rank_0 &&
         rendezvous_reserve_port(self->config.is_single_host, &self->port_socket, &port, fault) !=
             ROUNDEL_OK))
        return fault->status;
    channel_send(&self->supervisor, FRAME_READY, port, &here, sizeof here);
    (void)uv_timer_start(&self->timer, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
    return ROUNDEL_OK;
}

static roundel_status change_directory(const char *folder, roundel_fault *fault)
{
    if (chdir(folder) != 0 || setenv("PWD", folder, 1) != 0)
        return fail_errno(fault, "cannot enter the working directory %s", quote(folder).string);
    return ROUNDEL_OK;
}

static roundel_status set_variable(const char *assignment, roundel_fault *fault)
{
    const char *equals = strchr(assignment, '=');
    char *name = equals ? strndup(assignment, (size_t)(equals - assignment)) : NULL;
    bool is_set = name && setenv(name, equals + 1, 1) == 0;

    free(name);
    return is_set ? ROUNDEL_OK : fail_errno(fault, "cannot set the environment");
}

static roundel_status add_argument(agent *self, const char *word, roundel_fault *fault)
{
    char *copy = strdup(word);

    if (copy && array_push(&self->command, copy))
        return ROUNDEL_OK;
    free(copy);
    return fail_no_memory(fault);
}

static bool can_spawn_at(const agent *self, const placement *place)
{
    return self->command.count > 1 && started(self) < self->config.rank_count &&
           place->local_rank >= 0 && place->local_rank < place->local_size;
}

static int exit_status_of(roundel_status status)
{
    return status == ROUNDEL_OK ? 0 : EXIT_FAILURE;
}

/* Returns 0, or fills in `fault` and returns an exit status. */
static int handle_request(agent *self, const frame *frame, roundel_fault *fault)
{
    placement place;

    if (frame->kind == FRAME_DIRECTORY)
        return exit_status_of(change_directory(frame->body, fault));
    if (frame->kind == FRAME_VARIABLE)
        return exit_status_of(set_variable(frame->body, fault));
    if (frame->kind == FRAME_ARGUMENT)
        return exit_status_of(add_argument(self, frame->body, fault));
    if (frame->kind == FRAME_PREPARE && frame_read(frame, &self->config, sizeof self->config))
        return exit_status_of(prepare(self, fault));
    if (frame->kind == FRAME_START && frame_read(frame, &place, sizeof place) &&
        can_spawn_at(self, &place)) {
        child_options options = {self->command.items, INPUT_NONE, .file_limit = self->file_limit};

        return local_ranks_spawn(&self->ranks, &place, options, self->config.binds, fault);
    }
    fault_set(fault, ROUNDEL_ERROR_PROTOCOL, "its agent got orders that it does not understand");
    return EXIT_FAILURE;
}

static void on_frame(channel *supervisor, const frame *frame)
{
    agent *self = supervisor->user;
    first_exit exited;

    if (frame->kind == FRAME_NOTIFY && (frame->number == SIGUSR1 || frame->number == SIGUSR2)) {
        local_ranks_notify(&self->ranks, frame->number);
    } else if (frame->kind == FRAME_STOP && frame->number > 0 && frame->number <= SIGTERM) {
        ask_to_stop(self, frame->number);
    } else if (frame->kind == FRAME_SIGNAL_TREE) {
        if (frame->number == SIGKILL)
            self->is_killing = true;
        local_ranks_signal_tree(&self->ranks, frame->number);
    } else if (frame->kind == FRAME_CHECK_FROZEN) {
        local_ranks_check_frozen(&self->ranks);
    } else if (frame->kind == FRAME_FIRST_EXIT && frame_read(frame, &exited, sizeof exited)) {
        local_ranks_announce_exit(&self->ranks, exited);
    } else if (frame->kind != FRAME_HEARTBEAT && !self->has_failed) {
        roundel_fault fault;
        int status = handle_request(self, frame, &fault);

        if (status != 0)
            report_failure(self, status, &fault);
    }
}

/* A signal to the agent itself, as when its host shuts down, is one to its part of the job. */
static void on_signal(service *service, int number)
{
    agent *self = service->user;

    if (service_is_orphaned(service) && !self->is_killing) {
        self->is_killing = true;
        channel_close(&self->supervisor);
        start_timer(self, kill_round, 0);
    }
    if (number == SIGCHLD)
        reap(self);
    else if (number == SIGUSR1 || number == SIGUSR2)
        local_ranks_notify(&self->ranks, number);
    else if (number == SIGTSTP || number == SIGCONT)
        local_ranks_signal_tree(&self->ranks, number);
    else if (started(self) == 0)
        channel_close(&self->supervisor);
    else
        ask_to_stop(self, number);
}

static void before_waiting(uv_prepare_t *before_poll)
{
    agent *self = before_poll->data;

    if (!is_full(self))
        local_ranks_each_reader(&self->ranks, pipe_reader_resume);
    if (self->is_done && channel_unsent_bytes(&self->supervisor) == 0)
        uv_stop(self->loop);
}

static int run(service *service, uv_loop_t *loop)
{
    agent *self = service->user;
    int error = uv_timer_init(loop, &self->timer);

    self->timer.data = self;
    self->before_poll.data = self;
    self->loop = loop;
    local_ranks_init(&self->ranks, loop,
                     (rank_callbacks){on_output, on_rank_exit, on_frozen, is_full, self});
    self->supervisor = (channel){on_frame, on_supervisor_lost, .user = self};
    if (error == 0)
        error = uv_prepare_init(loop, &self->before_poll);
    if (error == 0)
        error = uv_prepare_start(&self->before_poll, before_waiting);
    /* The channel gets copies, so that closing it does not free the standard streams' numbers. */
    if (error == 0)
        error = channel_open(&self->supervisor, loop, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                             fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    if (error != 0) {
        complain("the agent cannot listen to `roundel run`: %s", uv_strerror(error));
        return EXIT_FAILURE;
    }
    uv_run(loop, UV_RUN_DEFAULT);
    if (!channel_has_received(&self->supervisor))
        complain("the agent got no orders; the remote shell has to pass its input on");
    return self->has_lost_supervisor ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void clean_up(service *service)
{
    agent *self = service->user;

    for (size_t i = 0; i < self->command.count; i++)
        free(self->command.items[i]);
    free(self->command.items);
    descriptor_close(&self->port_socket);
    channel_free(&self->supervisor);
    local_ranks_free(&self->ranks);
}

static int perform(char **words)
{
    agent self = {{"rank-agent", run, on_signal, clean_up, .user = &self}, .port_socket = -1};
    int status = command_read(&agent_command, words, NULL);

    if (status != GO_ON)
        return status;
    if (isatty(STDIN_FILENO)) {
        complain("\"roundel agent\" is only for `roundel run` to start, without a terminal");
        return EXIT_USAGE;
    }
    /* A remote shell that starts the agent itself passes on what it was told to ignore. */
    (void)signal(SIGHUP, SIG_DFL);
    dprintf(STDOUT_FILENO, "\n" AGENT_GREETING "%s\n", roundel_version());
    return reaper_run(&self.service);
}

const command agent_command = {
    .name = "agent",
    .usage = "roundel agent",
    .description = "Internal: the launcher starts it on each other host, to run that host's ranks. "
                   "It may change or go in any release.",
    .groups = no_flags_but_help,
    .perform = perform,
};
