#include "remote.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "channel.h"
#include "line_buffer.h"
#include "macros.h"
#include "signals.h"
#include "ssh.h"
#include "text.h"

enum {
    SHOWN_BYTES = 500,
    MAX_LATE_BYTES = 1 << 20
};

typedef enum remote_state {
    REMOTE_CONNECTING,
    REMOTE_READY,
    REMOTE_RUNNING,
    REMOTE_CLOSED /* The agent is done or lost, or the supervisor has disconnected. */
} remote_state;

struct remote {
    const job_spec *spec;
    const host *host;
    rank_callbacks ranks;
    remote_callbacks callbacks;

    remote_state state;
    pid_t ssh; /* 0 unless it is running. */
    channel agent;
    pipe_reader errors;
    tail stderr_tail;
    int connecting_ticks;
    int running_ranks;
    /* This counts the output that has come since its last rank ended. */
    size_t late_bytes;
    /* There is one for each of the host's slots. */
    bool is_rank_running[];
};

remote *remote_create(const job_spec *spec, const host *at, rank_callbacks ranks,
                      remote_callbacks callbacks)
{
    remote *self = calloc(1, sizeof *self + (size_t)at->slots * sizeof *self->is_rank_running);

    if (!self)
        return NULL;
    self->spec = spec;
    self->host = at;
    self->ranks = ranks;
    self->callbacks = callbacks;
    return self;
}

void remote_free(remote *self)
{
    channel_free(&self->agent);
    free(self);
}

const host *remote_host(const remote *self)
{
    return self->host;
}

pid_t remote_ssh_id(const remote *self)
{
    return self->ssh;
}

pipe_reader *remote_reader(remote *self)
{
    return channel_reader(&self->agent);
}

bool remote_is_running(const remote *self)
{
    return self->state == REMOTE_RUNNING;
}

int remote_running_count(const remote *self)
{
    return remote_is_running(self) ? self->running_ranks : 0;
}

static bool has_slot_for(const remote *self, int rank)
{
    return remote_is_running(self) && rank >= self->host->first_rank &&
           rank - self->host->first_rank < self->host->slots;
}

bool remote_has_rank(const remote *self, int rank)
{
    return has_slot_for(self, rank) && self->is_rank_running[rank - self->host->first_rank];
}

static int timeout_in_ticks(const job_spec *spec)
{
    return (int)MIN(spec->silence_timeout * 1e3 / TICK_MILLISECONDS + 1, INT_MAX / 2);
}

void remote_disconnect(remote *self)
{
    self->state = REMOTE_CLOSED;
    channel_close(&self->agent);
    pipe_reader_close(&self->errors);
    if (self->ssh > 0)
        (void)kill(-self->ssh, SIGKILL);
}

bool remote_can_free(const remote *self)
{
    return self->state == REMOTE_CLOSED && self->ssh == 0 && !channel_is_in_loop(&self->agent) &&
           !pipe_reader_is_in_loop(&self->errors);
}

/* Adds the end of ssh's standard error, on one line. */
static void add_stderr_tail(const remote *self, text *out)
{
    const char *words = self->stderr_tail.string;
    const char *separator = ": ";

    if (strlen(words) > SHOWN_BYTES)
        words = strchrnul(words + strlen(words) - SHOWN_BYTES, ' ');
    words += strspn(words, " \r\n");
    while (*words != '\0') {
        const char *end = words + strcspn(words, "\r\n");

        text_add(out, "%s", separator);
        text_add_escaped(out, words, end);
        separator = " / ";
        words = end + strspn(end, " \r\n");
    }
}

static void fail_connection(remote *self, const char *cause, const char *advice)
{
    roundel_fault fault;
    text out = TEXT_IN(fault.message);

    if (self->state == REMOTE_CLOSED)
        return;
    pipe_reader_drain(&self->errors);
    /* Some logins say on standard output why they go no further. */
    size_t length;
    const char *preamble = channel_preamble(&self->agent, &length);
    if (length > 0)
        tail_add(&self->stderr_tail, preamble, length);
    text_add(&out, "%s %s (%s)", self->state == REMOTE_CONNECTING ? "cannot reach" : "lost",
             self->host->name, cause);
    add_stderr_tail(self, &out);
    text_add(&out, "%s", advice);
    remote_disconnect(self);
    self->callbacks.on_error(self->callbacks.user, self, EXIT_FAILURE, fault.message);
}

void remote_export(remote *self, const char *name)
{
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, name, strlen(name)) == 0 && (*entry)[strlen(name)] == '=')
            channel_send_text(&self->agent, FRAME_VARIABLE, 0, *entry);
}

static void send_config(remote *self, const char *folder)
{
    const job_spec *spec = self->spec;
    roundel_fault name;
    text setting = TEXT_IN(name.message);
    agent_config config;

    /* The padding is sent too. */
    memset(&config, 0, sizeof config);
    config.rank_count = self->host->slots;
    config.timeout_ticks = timeout_in_ticks(spec);
    config.has_rank_0 = self->host->first_rank == 0;
    config.is_single_host = self->host->first_rank == 0 && self->host->slots == spec->size;
    config.binds = spec->binds;
    config.grace = spec->grace;
    config.is_elastic = job_is_elastic(spec);

    channel_send_text(&self->agent, FRAME_DIRECTORY, 0, folder);
    for (char **entry = environ; *entry; entry++)
        if (strchr(*entry, '=') > *entry && is_forwarded(*entry, spec))
            channel_send_text(&self->agent, FRAME_VARIABLE, 0, *entry);
    text_add(&setting, "HOROVOD_HOSTNAME=%s", host_bare_name(self->host));
    channel_send_text(&self->agent, FRAME_VARIABLE, 0, setting.data);
    for (char **word = spec->command; *word; word++)
        channel_send_text(&self->agent, FRAME_ARGUMENT, 0, *word);
    channel_send(&self->agent, FRAME_PREPARE, 0, &config, sizeof config);
}

/* The directory goes by the name that the user knows, as hosts may resolve links differently. */
static void on_greeting(channel *agent, const char *version)
{
    remote *self = agent->user;
    char *folder = get_current_dir_name();
    roundel_fault fault;

    if (strcmp(version, roundel_version()) != 0) {
        fault_set(&fault, ROUNDEL_ERROR_PROTOCOL, "it has Roundel %s, and this host has %s",
                  quote(version).string, roundel_version());
        fail_connection(self, fault.message, "; install the same on every host");
    } else if (!folder) {
        fault_set_from_errno(&fault, "this host's working directory has no name");
        fail_connection(self, fault.message, "");
    } else {
        send_config(self, folder);
    }
    free(folder);
}

static void on_agent_failure(remote *self, const frame *frame)
{
    roundel_fault fault;
    text out = TEXT_IN(fault.message);

    text_add(&out, "%s: %s", self->host->name, frame->body);
    self->callbacks.on_error(self->callbacks.user, self, frame->number, fault.message);
}

static void on_frame(channel *agent, const frame *frame)
{
    remote *self = agent->user;
    const rank_callbacks *ranks = &self->ranks;
    int rank = frame->number;
    bool is_its_rank = has_slot_for(self, rank);
    host_identity identity;
    int wait_status;

    if (frame->kind == FRAME_READY && self->state == REMOTE_CONNECTING &&
        frame_read(frame, &identity, sizeof identity)) {
        identity.address.string[sizeof identity.address.string - 1] = '\0';
        self->stderr_tail = (tail){""};
        self->state = REMOTE_READY;
        self->callbacks.on_ready(self->callbacks.user, self, &identity, frame->number);
    } else if ((frame->kind == FRAME_OUTPUT || frame->kind == FRAME_ERRORS) && is_its_rank) {
        if (self->running_ranks == 0)
            self->late_bytes += frame->length;
        ranks->on_output(ranks->user, rank,
                         frame->kind == FRAME_OUTPUT ? STDOUT_FILENO : STDERR_FILENO, frame->body,
                         frame->length);
    } else if (frame->kind == FRAME_EXIT && is_its_rank &&
               frame_read(frame, &wait_status, sizeof wait_status)) {
        self->running_ranks--;
        self->is_rank_running[rank - self->host->first_rank] = false;
        ranks->on_exit(ranks->user, rank, wait_status);
    } else if (frame->kind == FRAME_FROZEN && is_its_rank) {
        ranks->on_frozen(ranks->user, rank);
    } else if (frame->kind == FRAME_FAILURE) {
        on_agent_failure(self, frame);
    } else if (frame->kind == FRAME_DONE) {
        /* ssh would wait for anything that the login left running. */
        remote_disconnect(self);
    } else if (frame->kind != FRAME_HEARTBEAT) {
        fail_connection(self, "its agent's answer makes no sense", "");
    }
}

/* Any other end is reported when ssh exits or the heartbeat times out, which says more about it. */
static void on_end(channel *agent)
{
    if (channel_is_corrupt(agent))
        fail_connection(agent->user, "something else wrote to its agent's output",
                        "; what the login there starts in the background must not print");
}

/* The news that a host is done must not wait for a slow reader, but what its ranks have left
 * running may go on writing for as long as other hosts work. */
static bool is_full(const channel *agent)
{
    const remote *self = agent->user;

    return (self->running_ranks > 0 || self->late_bytes > MAX_LATE_BYTES) &&
           self->ranks.is_full(self->ranks.user);
}

static void on_ssh_stderr(pipe_reader *errors, const char *bytes, size_t length)
{
    remote *self = errors->user;

    if (length > 0)
        tail_add(&self->stderr_tail, bytes, length);
}

int remote_connect(remote *self, uv_loop_t *loop, struct rlimit file_limit, roundel_fault *fault)
{
    child process;
    int status = ssh_start(self->spec, self->host, file_limit, &process, fault);

    if (status != 0)
        return status;
    self->ssh = process.id;
    self->agent = (channel){on_frame, on_end, is_full, on_greeting, .user = self};
    self->errors = (pipe_reader){on_ssh_stderr, .user = self};

    int agent_error = channel_open(&self->agent, loop, process.stdout_pipe, process.stdin_pipe);
    int errors_error = pipe_reader_open(&self->errors, loop, process.stderr_pipe);
    if (agent_error == 0 && errors_error == 0)
        return 0;
    fault_set(fault, ROUNDEL_ERROR_SYSTEM, "cannot listen to %s: %s", self->host->name,
              uv_strerror(agent_error != 0 ? agent_error : errors_error));
    return EXIT_FAILURE;
}

void remote_spawn(remote *self, const placement *place)
{
    self->state = REMOTE_RUNNING;
    self->running_ranks++;
    self->is_rank_running[place->rank - self->host->first_rank] = true;
    channel_send(&self->agent, FRAME_START, 0, place, sizeof *place);
}

static void send_if_running(remote *self, frame_kind kind, int number)
{
    if (remote_is_running(self))
        channel_send(&self->agent, kind, number, NULL, 0);
}

void remote_notify(remote *self, int number)
{
    send_if_running(self, FRAME_NOTIFY, number);
}

void remote_ask_to_stop(remote *self, int number)
{
    send_if_running(self, FRAME_STOP, number);
}

void remote_signal_tree(remote *self, int number)
{
    send_if_running(self, FRAME_SIGNAL_TREE, number);
}

void remote_check_frozen(remote *self)
{
    send_if_running(self, FRAME_CHECK_FROZEN, 0);
}

void remote_announce_exit(remote *self, first_exit exited)
{
    if (remote_is_running(self))
        channel_send(&self->agent, FRAME_FIRST_EXIT, 0, &exited, sizeof exited);
}

void remote_tick(remote *self)
{
    const job_spec *spec = self->spec;
    char cause[96];
    text out = TEXT_IN(cause);

    if (self->state == REMOTE_CONNECTING) {
        if (++self->connecting_ticks * (TICK_MILLISECONDS * 1e-3) >= spec->start_timeout)
            text_add(&out, "no answer within the start timeout of %g s", spec->start_timeout);
    } else if (self->state != REMOTE_CLOSED &&
               !channel_tick(&self->agent, timeout_in_ticks(spec))) {
        text_add(&out, "silent for %g s, which is twice ROUNDEL_TIMEOUT", spec->silence_timeout);
    }
    if (out.length > 0)
        fail_connection(self, cause, "");
}

void remote_note_ssh_exit(remote *self, int wait_status)
{
    char cause[96];
    text out = TEXT_IN(cause);

    self->ssh = 0;
    pipe_reader_drain(channel_reader(&self->agent));
    pipe_reader_drain(&self->errors);
    text_add(&out, "ssh %s", exit_describe(wait_status).string);
    fail_connection(self, cause, ssh_advice(self->stderr_tail.string, wait_status));
}
