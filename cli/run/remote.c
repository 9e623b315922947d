#include "remote.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "macros.h"
#include "signals.h"
#include "ssh.h"
#include "text.h"

enum {
    SHOWN_BYTES = 500,
    MOST_LATE_BYTES = 1 << 20
};

static int patience_in_ticks(const job_plan *plan)
{
    return (int)MIN(plan->patience * 1e3 / TICK_MILLISECONDS + 1, INT_MAX / 2);
}

void remote_hang_up(remote *self)
{
    self->state = REMOTE_OVER;
    channel_close(&self->agent);
    tap_close(&self->errors);
    if (self->ssh > 0)
        (void)kill(-self->ssh, SIGKILL);
}

bool remote_is_spent(const remote *self)
{
    return self->state == REMOTE_OVER && self->ssh == 0 && !channel_is_in_loop(&self->agent) &&
           !self->errors.is_in_loop;
}

/* The end of what ssh said, on one line. */
static void add_last_words(const remote *self, text *out)
{
    const char *words = self->last_words.string;
    const char *separator = ": ";

    if (strlen(words) > SHOWN_BYTES)
        words = strchrnul(words + strlen(words) - SHOWN_BYTES, ' ');
    while (*(words += strspn(words, " \r\n")) != '\0') {
        const char *end = words + strcspn(words, "\r\n");

        text_add(out, "%s", separator);
        text_add_escaped(out, words, end);
        separator = " / ";
        words = end;
    }
}

static void give_up(remote *self, const char *cause, const char *advice)
{
    roundel_fault fault;
    text out = TEXT_IN(fault.message);

    if (self->state == REMOTE_OVER)
        return;
    tap_drain(&self->errors);
    /* Some logins say on standard output why they go no further. */
    if (!self->agent.is_greeted && self->agent.heard.count > 0)
        tail_add(&self->last_words, self->agent.heard.items, self->agent.heard.count);
    text_add(&out, "%s %s (%s)", self->state == REMOTE_CALLED ? "cannot reach" : "lost",
             self->host->name, cause);
    add_last_words(self, &out);
    text_add(&out, "%s", advice);
    remote_hang_up(self);
    self->on_trouble(self, EXIT_FAILURE, fault.message);
}

void remote_export(remote *self, const char *name)
{
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, name, strlen(name)) == 0 && (*entry)[strlen(name)] == '=')
            channel_send_text(&self->agent, FRAME_SETTING, 0, *entry);
}

static void send_orders(remote *self, const char *folder)
{
    const job_plan *plan = self->plan;
    roundel_fault name;
    text setting = TEXT_IN(name.message);
    orders orders;

    memset(&orders, 0, sizeof orders);
    orders.rank_count = self->host->slots;
    orders.patience = patience_in_ticks(plan);
    orders.has_rank_0 = self->host->first_rank == 0;
    orders.is_alone = self->host->slots == plan->size;
    orders.binds = plan->binds;

    channel_send_text(&self->agent, FRAME_FOLDER, 0, folder);
    for (char **entry = environ; *entry; entry++)
        if (strchr(*entry, '=') > *entry && is_forwarded(*entry, plan))
            channel_send_text(&self->agent, FRAME_SETTING, 0, *entry);
    text_add(&setting, "HOROVOD_HOSTNAME=%s", host_bare_name(self->host));
    channel_send_text(&self->agent, FRAME_SETTING, 0, setting.data);
    for (char **word = plan->command; *word; word++)
        channel_send_text(&self->agent, FRAME_WORD, 0, *word);
    channel_send(&self->agent, FRAME_PREPARE, 0, &orders, sizeof orders);
}

/* The folder goes by the name that the user knows, since hosts may resolve its links differently.
 */
static void on_greeting(channel *agent, const char *version)
{
    remote *self = agent->user;
    char *folder = get_current_dir_name();
    roundel_fault fault;

    if (strcmp(version, roundel_version()) != 0) {
        fault_set(&fault, ROUNDEL_ERROR_PROTOCOL, "it has Roundel %s, and this host has %s",
                  quote(version).string, roundel_version());
        give_up(self, fault.message, "; install the same on every host");
    } else if (!folder) {
        fault_set_from_errno(&fault, "this host's working directory has no name");
        give_up(self, fault.message, "");
    } else {
        send_orders(self, folder);
    }
    free(folder);
}

static void on_refusal(remote *self, const frame *frame)
{
    roundel_fault fault;
    text out = TEXT_IN(fault.message);

    text_add(&out, "%s: %s", self->host->name, frame->body);
    self->on_trouble(self, frame->number, fault.message);
}

static void on_frame(channel *agent, const frame *frame)
{
    remote *self = agent->user;
    const audience *audience = self->audience;
    int rank = frame->number;
    bool is_its_rank = self->state == REMOTE_STARTED && rank >= self->host->first_rank &&
                       rank - self->host->first_rank < self->host->slots;
    int wait_status;

    if (frame->kind == FRAME_READY && self->state == REMOTE_CALLED &&
        frame_read(frame, &self->place, sizeof self->place)) {
        self->place.address.string[sizeof self->place.address.string - 1] = '\0';
        self->port = frame->number;
        self->last_words = (tail){""};
        self->state = REMOTE_READY;
        self->on_ready(self);
    } else if ((frame->kind == FRAME_OUTPUT || frame->kind == FRAME_ERRORS) && is_its_rank) {
        self->late_bytes += self->running == 0 ? frame->length : 0;
        audience->on_output(audience->user, rank,
                            frame->kind == FRAME_OUTPUT ? STDOUT_FILENO : STDERR_FILENO,
                            frame->body, frame->length);
    } else if (frame->kind == FRAME_EXIT && is_its_rank &&
               frame_read(frame, &wait_status, sizeof wait_status)) {
        self->running--;
        audience->on_exit(audience->user, rank, wait_status);
    } else if (frame->kind == FRAME_FROZEN && is_its_rank) {
        audience->on_frozen(audience->user, rank);
    } else if (frame->kind == FRAME_REFUSAL) {
        on_refusal(self, frame);
    } else if (frame->kind == FRAME_DONE) {
        /* ssh would wait for anything that the login left running. */
        remote_hang_up(self);
    } else if (frame->kind != FRAME_BEAT) {
        give_up(self, "its agent's answer makes no sense", "");
    }
}

/* Any other reason comes with ssh's exit, or else the ticks run out. */
static void on_end(channel *agent)
{
    if (agent->is_garbled)
        give_up(agent->user, "something else wrote to its agent's output",
                "; what the login there starts in the background must not print");
}

/* The news that a host is done must not wait for a slow reader, but what its ranks have left
 * running may go on writing for as long as other hosts work. */
static bool is_full(const channel *agent)
{
    const remote *self = agent->user;

    return (self->running > 0 || self->late_bytes > MOST_LATE_BYTES) &&
           self->audience->is_full(self->audience->user);
}

static void on_ssh_words(tap *errors, const char *bytes, size_t length)
{
    remote *self = errors->user;

    if (length > 0)
        tail_add(&self->last_words, bytes, length);
}

int remote_call(remote *self, uv_loop_t *loop, struct rlimit file_limit, roundel_fault *fault)
{
    child process;
    int status = ssh_start(self->plan, self->host->name, file_limit, &process, fault);

    if (status != 0)
        return status;
    self->ssh = process.id;
    self->agent = (channel){on_frame, on_end, is_full, on_greeting, .user = self};
    self->errors = (tap){on_ssh_words, .user = self};

    int agent_error = channel_open(&self->agent, loop, process.stdout_pipe, process.stdin_pipe);
    int errors_error = tap_open(&self->errors, loop, process.stderr_pipe);
    if (agent_error == 0 && errors_error == 0)
        return 0;
    fault_set(fault, ROUNDEL_ERROR_SYSTEM, "cannot listen to %s: %s", self->host->name,
              uv_strerror(agent_error != 0 ? agent_error : errors_error));
    return EXIT_FAILURE;
}

void remote_start(remote *self, const seat *seat)
{
    self->state = REMOTE_STARTED;
    self->running++;
    channel_send(&self->agent, FRAME_START, 0, seat, sizeof *seat);
}

void remote_tick(remote *self)
{
    const job_plan *plan = self->plan;
    char cause[96];
    text out = TEXT_IN(cause);

    if (self->state == REMOTE_CALLED) {
        if (++self->ticks * (TICK_MILLISECONDS * 1e-3) >= plan->start_timeout)
            text_add(&out, "no answer within the start timeout of %g s", plan->start_timeout);
    } else if (self->state != REMOTE_OVER && !channel_tick(&self->agent, patience_in_ticks(plan))) {
        text_add(&out, "silent for %g s, which is twice ROUNDEL_TIMEOUT", plan->patience);
    }
    if (out.length > 0)
        give_up(self, cause, "");
}

void remote_note_exit(remote *self, int wait_status)
{
    char cause[96];
    text out = TEXT_IN(cause);

    self->ssh = 0;
    tap_drain(&self->agent.in);
    tap_drain(&self->errors);
    text_add(&out, "ssh %s", ending_describe(wait_status).string);
    give_up(self, cause, ssh_advice(self->last_words.string, wait_status));
}
