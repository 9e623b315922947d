/* Starts a job of a fixed size. It connects to every other host, and spawns no rank until all have
 * answered, because the ranks need rank 0's address and port. */
#ifndef CLI_RUN_STATIC_JOB_H
#define CLI_RUN_STATIC_JOB_H

#include "servers.h"

typedef struct static_job static_job;

/* A host cannot be reached or cannot run its ranks, or else `is_lost` after they have started. This
 * may come more than once. */
typedef void host_error_callback(void *user, int status, const char *message, bool is_lost);

/* Returns NULL if memory ran out. */
static_job *static_job_create(const job_context *job, host_error_callback *on_error, void *user);

/* Whatever goes wrong, now or later, stops the cluster's spawning and goes to on_error(). */
void static_job_start(static_job *self);

/* Releases the rendezvous port. The loop must have closed. `self` may be NULL. */
void static_job_free(static_job *self);

/* Returns NULL if there are none, or if `self` is NULL. */
servers *static_job_servers(const static_job *self);

#endif
