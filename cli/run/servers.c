#include "servers.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "channel.h"
#include "line_buffer.h"
#include "signals.h"

/* It prefers the program at this one's own path, as the agent does. A program may start several
 * groups in turn, and each waits for servers. */
static const char script[] =
    "test -x \"$0\" && exec \"$0\" server --repeat; exec roundel server --repeat";

typedef struct server_host {
    servers *owner;
    remote *remote;
    bool has_spawned;
    line_buffer errors;
} server_host;

struct servers {
    const job_context *job;
    server_error_callback *on_error;
    void *user;
    /* The job's, with the servers' command and no grace. */
    job_spec spec;
    char program[PATH_MAX];
    char *command[5];
    uv_timer_t heartbeat_timer;
    size_t count;
    server_host hosts[];
};

servers *servers_create(const job_context *job, server_error_callback *on_error, void *user)
{
    servers *self = calloc(1, sizeof *self + job->spec->servers.count * sizeof *self->hosts);
    size_t length = sizeof self->program;

    if (!self)
        return NULL;
    *self = (servers){job, on_error, user, *job->spec,
                      .command = {"sh", "-c", (char *)script, self->program}};
    self->spec.command = self->command;
    self->spec.grace = 0;
    self->spec.binds = false;
    /* Without a path, the script takes the one in PATH. */
    (void)uv_exepath(self->program, &length);
    return self;
}

static void on_output(void *user, int id, int fd, const char *bytes, size_t length)
{
    server_host *at = user;

    (void)id;
    (void)fd;
    line_buffer_add(&at->errors, bytes, length);
}

static void on_server_exit(void *user, int id, int wait_status)
{
    const server_host *at = user;

    (void)id;
    console_log(at->owner->job->out, "a server on %s %s", remote_host(at->remote)->name,
                exit_describe(wait_status).string);
}

static bool is_full(const void *user)
{
    (void)user;
    return false;
}

static void on_ready(void *user, remote *from, const host_identity *identity, int port)
{
    server_host *at = user;
    const host *where = remote_host(from);

    (void)identity;
    (void)port;
    at->has_spawned = true;
    for (int i = 0; i < where->slots; i++)
        remote_spawn(from, &(placement){where->first_rank + i, at->owner->spec.size, i,
                                        .local_size = where->slots});
}

static void on_host_error(void *user, remote *from, int status, const char *message)
{
    const server_host *at = user;
    const servers *self = at->owner;

    if (at->has_spawned && !remote_is_running(from))
        console_log(self->job->out, "%s, which had only servers", message);
    else
        self->on_error(self->user, status, message);
}

static void on_tick(uv_timer_t *timer)
{
    servers *self = timer->data;

    for (size_t i = 0; i < self->count; i++)
        remote_tick(self->hosts[i].remote);
}

/* Returns 0, or fills in `fault` and returns an exit status. */
static int connect_next(servers *self, roundel_fault *fault)
{
    const job_context *job = self->job;
    server_host *at = &self->hosts[self->count];

    *at = (server_host){self, .errors = {{STDERR_FILENO, "[server] "}, job->out}};
    at->remote = remote_create(&self->spec, &self->spec.servers.items[self->count],
                               (rank_callbacks){on_output, on_server_exit, NULL, is_full, at},
                               (remote_callbacks){on_ready, on_host_error, at});
    if (!at->remote) {
        (void)fail_no_memory(fault);
        return EXIT_FAILURE;
    }
    self->count++;
    return cluster_connect_apart(job->cluster, at->remote, fault);
}

void servers_start(servers *self)
{
    roundel_fault fault;
    int status = 0;

    /* These two fail only on a timer that is closing, or without a callback. */
    (void)uv_timer_init(self->job->loop, &self->heartbeat_timer);
    self->heartbeat_timer.data = self;
    (void)uv_timer_start(&self->heartbeat_timer, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
    while (status == 0 && self->count < self->spec.servers.count)
        status = connect_next(self, &fault);
    if (status != 0)
        self->on_error(self->user, status, fault.message);
}

void servers_note_child_exit(servers *self, pid_t id, int wait_status)
{
    for (size_t i = 0; self && i < self->count; i++)
        if (remote_ssh_id(self->hosts[i].remote) == id)
            remote_note_ssh_exit(self->hosts[i].remote, wait_status);
}

void servers_stop(servers *self)
{
    for (size_t i = 0; self && i < self->count; i++) {
        remote_disconnect(self->hosts[i].remote);
        line_buffer_add(&self->hosts[i].errors, NULL, 0);
    }
}

void servers_free(servers *self)
{
    for (size_t i = 0; self && i < self->count; i++)
        remote_free(self->hosts[i].remote);
    free(self);
}
