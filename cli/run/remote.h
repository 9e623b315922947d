/* The supervisor's connection to one other host: an ssh process, and the channel to its agent. */
#ifndef CLI_RUN_REMOTE_H
#define CLI_RUN_REMOTE_H

#include <sys/resource.h>

#include "environment.h"
#include "first_exit.h"
#include "pipe_reader.h"
#include "rank_callbacks.h"
#include "rendezvous.h"

typedef struct remote remote;

/* Neither runs from within remote_connect(). */
typedef struct remote_callbacks {
    /* The agent has answered, and can start ranks. The port is 0 unless the host has rank 0. */
    void (*on_ready)(void *user, remote *from, const host_identity *identity, int port);
    /* The message names the host. This may come more than once. */
    void (*on_error)(void *user, remote *from, int status, const char *message);
    void *user;
} remote_callbacks;

/* `spec` and `at` must outlive the remote. Returns NULL if memory ran out. */
remote *remote_create(const job_spec *spec, const host *at, rank_callbacks ranks,
                      remote_callbacks callbacks);

/* Starts ssh and returns 0, or fills in `fault` and returns an exit status. */
int remote_connect(remote *self, uv_loop_t *loop, struct rlimit file_limit, roundel_fault *fault);

const host *remote_host(const remote *self);

/* Returns 0 unless ssh is running. */
pid_t remote_ssh_id(const remote *self);

/* Returns the reader through which the ranks' output comes. */
pipe_reader *remote_reader(remote *self);

/* Gives the agent a variable as this process has it now. */
void remote_export(remote *self, const char *name);
void remote_spawn(remote *self, const placement *place);

/* Whether a rank has been spawned there, and the connection is still open. */
bool remote_is_running(const remote *self);

/* The ranks of a host that is lost do not count as running. */
int remote_running_count(const remote *self);
bool remote_has_rank(const remote *self, int rank);

/* These do nothing unless the remote is running. A tree is the ranks and their descendants. */
void remote_notify(remote *self, int number);
void remote_ask_to_stop(remote *self, int number);
void remote_signal_tree(remote *self, int number);
void remote_check_frozen(remote *self);
void remote_announce_exit(remote *self, first_exit exited);

/* Sends a heartbeat and checks the timeouts. Call it every TICK_MILLISECONDS. */
void remote_tick(remote *self);

/* Call it when the remote's ssh has been reaped. */
void remote_note_ssh_exit(remote *self, int wait_status);

/* Closes the connection, upon which the agent stops whatever it runs. */
void remote_disconnect(remote *self);

/* Whether it is disconnected, and neither the loop nor a process is left to refer to it. */
bool remote_can_free(const remote *self);

/* Call it once remote_can_free() is true, or the loop has closed. */
void remote_free(remote *self);

#endif
