/* The reduction servers that `roundel run --servers` starts, each host's through an agent of its
 * own. They are no ranks: they get none of the job's signals, and their end is not the job's. */
#ifndef CLI_RUN_SERVERS_H
#define CLI_RUN_SERVERS_H

#include "job_context.h"

typedef struct servers servers;

/* Runs for a server that cannot be started, without which the job would wait in vain. */
typedef void server_error_callback(void *user, int status, const char *message);

/* Returns NULL if memory ran out. */
servers *servers_create(const job_context *job, server_error_callback *on_error, void *user);

/* Call it once the environment says where the ranks meet. */
void servers_start(servers *self);

/* These take NULL for a job without servers. The first is for every child that has ended, and the
 * last for when the loop has closed. */
void servers_note_child_exit(servers *self, pid_t id, int wait_status);
void servers_stop(servers *self);
void servers_free(servers *self);

#endif
