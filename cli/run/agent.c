/* `roundel agent`, which `roundel run` starts on each other host. It runs that host's ranks and
 * decides nothing, except to kill them all when it no longer hears from the supervisor. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "channel.h"
#include "command.h"
#include "descriptor.h"
#include "guard.h"
#include "reception.h"
#include "squad.h"
#include "text.h"

enum {
    FULL_BYTES = 256 << 10
};

typedef struct agent {
    worker worker;
    uv_timer_t timer;
    uv_prepare_t reviewer;
    channel supervisor;
    audience audience;
    squad ranks;
    orders orders;
    ARRAY(char *) command;
    int reservation;
    bool has_refused;
    bool is_done;
    bool is_abandoned;
    int kill_rounds;
} agent;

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
}

static void on_frozen(void *user, int rank)
{
    agent *self = user;

    channel_send(&self->supervisor, FRAME_FROZEN, rank, NULL, 0);
}

static bool is_full(const void *user)
{
    const agent *self = user;

    return self->supervisor.unsent.count >= FULL_BYTES;
}

static int started(const agent *self)
{
    return (int)self->ranks.started;
}

static void reap(agent *self)
{
    int wait_status;
    pid_t id;

    while ((id = waitpid(-1, &wait_status, WNOHANG)) > 0)
        squad_note_exit(&self->ranks, id, wait_status);

    bool has_more_to_start = !self->has_refused && !self->is_abandoned &&
                             (started(self) == 0 || started(self) < self->orders.rank_count);
    if (id == 0 || has_more_to_start || self->is_done)
        return;
    squad_each_tap(&self->ranks, tap_drain);
    squad_each_tap(&self->ranks, tap_close);
    channel_send(&self->supervisor, FRAME_DONE, 0, NULL, 0);
    self->is_done = true;
}

static void refuse(agent *self, int status, const roundel_fault *fault)
{
    channel_send_text(&self->supervisor, FRAME_REFUSAL, status, fault->message);
    self->has_refused = true;
    reap(self);
}

static void kill_round(uv_timer_t *timer)
{
    agent *self = timer->data;

    squad_signal_everything(&self->ranks, SIGKILL);
    reap(self);
    self->is_done |= self->kill_rounds++ == KILL_ROUNDS;
}

static void on_supervisor_lost(channel *supervisor)
{
    agent *self = supervisor->user;

    self->is_abandoned = true;
    (void)uv_timer_start(&self->timer, kill_round, 0, KILL_ROUND_MILLISECONDS);
}

static void on_tick(uv_timer_t *timer)
{
    agent *self = timer->data;

    if (!channel_tick(&self->supervisor, self->orders.patience))
        channel_close(&self->supervisor);
}

/* sshd tells at which address it was reached: "CLIENT PORT SERVER PORT". */
static const endpoint *address_called(endpoint *out)
{
    const char *connection = getenv("SSH_CONNECTION");
    endpoint_text word;

    return connection && sscanf(connection, "%*s %*s %79s", word.string) == 1 &&
                   endpoint_parse(out, word.string, 0)
               ? out
               : NULL;
}

static roundel_status prepare(agent *self, roundel_fault *fault)
{
    whereabouts here = reception_here();
    endpoint called;
    int port = 0;

    if (!array_push(&self->command, NULL))
        return fail_no_memory(fault);
    if (raise_file_limit(&self->ranks.file_limit, fault) != ROUNDEL_OK ||
        (!self->orders.is_alone &&
         reception_address(address_called(&called), &here.address, fault) != ROUNDEL_OK) ||
        (self->orders.has_rank_0 &&
         reception_reserve(self->orders.is_alone, &self->reservation, &port, fault) != ROUNDEL_OK))
        return fault->status;
    channel_send(&self->supervisor, FRAME_READY, port, &here, sizeof here);
    (void)uv_timer_start(&self->timer, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
    return ROUNDEL_OK;
}

static roundel_status enter(const char *folder, roundel_fault *fault)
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

static roundel_status add_word(agent *self, const char *word, roundel_fault *fault)
{
    char *copy = strdup(word);

    if (copy && array_push(&self->command, copy))
        return ROUNDEL_OK;
    free(copy);
    return fail_no_memory(fault);
}

static bool is_next_seat(const agent *self, const seat *seat)
{
    return self->command.count > 1 && started(self) < self->orders.rank_count &&
           seat->local_rank >= 0 && seat->local_rank < seat->local_size;
}

/* Returns 0, or an exit status with `fault`. */
static int obey(agent *self, const frame *frame, roundel_fault *fault)
{
    seat seat;

    if (frame->kind == FRAME_FOLDER)
        return enter(frame->body, fault) != ROUNDEL_OK;
    if (frame->kind == FRAME_SETTING)
        return set_variable(frame->body, fault) != ROUNDEL_OK;
    if (frame->kind == FRAME_WORD)
        return add_word(self, frame->body, fault) != ROUNDEL_OK;
    if (frame->kind == FRAME_PREPARE && frame_read(frame, &self->orders, sizeof self->orders))
        return prepare(self, fault) != ROUNDEL_OK;
    if (frame->kind == FRAME_START && frame_read(frame, &seat, sizeof seat) &&
        is_next_seat(self, &seat))
        return squad_start(&self->ranks, &seat, self->command.items, self->orders.binds, INPUT_NONE,
                           fault);
    fault_set(fault, ROUNDEL_ERROR_PROTOCOL, "its agent got orders that it does not understand");
    return EXIT_FAILURE;
}

static void on_frame(channel *supervisor, const frame *frame)
{
    agent *self = supervisor->user;
    roundel_fault fault;
    int status;

    if (frame->kind == FRAME_SIGNAL_RANKS)
        squad_signal_ranks(&self->ranks, frame->number);
    else if (frame->kind == FRAME_SIGNAL_EVERYTHING)
        squad_signal_everything(&self->ranks, frame->number);
    else if (frame->kind == FRAME_ROLL_CALL)
        squad_call_roll(&self->ranks);
    else if (frame->kind != FRAME_BEAT && !self->has_refused &&
             (status = obey(self, frame, &fault)) != 0)
        refuse(self, status, &fault);
}

/* A signal to the agent itself, as when its host shuts down, is one to its part of the job. */
static void on_signal(worker *worker, int number)
{
    agent *self = worker->user;

    if (worker_is_orphaned(worker))
        channel_close(&self->supervisor);
    if (number == SIGCHLD)
        reap(self);
    else if (started(self) == 0 && number != SIGCONT)
        channel_close(&self->supervisor);
    else
        squad_signal_everything(&self->ranks, number);
}

static void before_waiting(uv_prepare_t *reviewer)
{
    agent *self = reviewer->data;

    if (!is_full(self))
        squad_each_tap(&self->ranks, tap_resume);
    if (self->is_done && self->supervisor.unsent.count == 0)
        uv_stop(&self->worker.loop);
}

static int work(worker *worker)
{
    agent *self = worker->user;
    int error = uv_timer_init(&worker->loop, &self->timer);

    self->timer.data = self;
    self->reviewer.data = self;
    self->audience = (audience){on_output, on_rank_exit, on_frozen, is_full, self};
    self->ranks.loop = &worker->loop;
    self->ranks.audience = &self->audience;
    self->supervisor = (channel){on_frame, on_supervisor_lost, .user = self};
    if (error == 0)
        error = uv_prepare_init(&worker->loop, &self->reviewer);
    if (error == 0)
        error = uv_prepare_start(&self->reviewer, before_waiting);
    /* Copies, so that the standard streams' numbers stay taken when the channel closes. */
    if (error == 0)
        error =
            channel_open(&self->supervisor, &worker->loop, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                         fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    if (error != 0) {
        complain("the agent cannot listen to `roundel run`: %s", uv_strerror(error));
        return EXIT_FAILURE;
    }
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    if (self->supervisor.heard.items == NULL)
        complain("the agent got no orders; the remote shell has to pass its input on");
    return self->is_abandoned ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void clean_up(worker *worker)
{
    agent *self = worker->user;

    for (size_t i = 0; i < self->command.count; i++)
        free(self->command.items[i]);
    free(self->command.items);
    descriptor_close(&self->reservation);
    channel_free(&self->supervisor);
    squad_free(&self->ranks);
}

static int perform(char **words)
{
    agent self = {{"rank-agent", work, on_signal, clean_up, .user = &self}, .reservation = -1};
    int status = command_read(&agent_command, words, NULL);

    if (status != GO_ON)
        return status;
    if (isatty(STDIN_FILENO)) {
        complain("\"roundel agent\" is only for `roundel run` to start, without a terminal");
        return EXIT_USAGE;
    }
    dprintf(STDOUT_FILENO, "\n" AGENT_GREETING "%s\n", roundel_version());
    return guard_run(&self.worker);
}

const command agent_command = {
    .name = "agent",
    .usage = "roundel agent",
    .description = "Internal: the launcher starts it on each other host, to run that host's ranks. "
                   "It may change or go in any release.",
    .groups = no_flags_but_help,
    .perform = perform,
};
