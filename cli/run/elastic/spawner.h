/* Starts an elastic job's workers in the free slots, and tells each where to find the job.
 *
 * Worker 0 starts alone, because it hosts the rendezvous. The other initial workers follow once its
 * address and port are known. All later ones are joiners, and none of them gets the id 0. */
#ifndef CLI_RUN_ELASTIC_SPAWNER_H
#define CLI_RUN_ELASTIC_SPAWNER_H

#include "host_table.h"
#include "run/job_context.h"
#include "worker_table.h"

/* The worker did not start, or its host is lost. It is NULL if there was no memory for it. This may
 * come more than once, and from within spawner_fill_slots(). */
typedef void spawn_error_callback(void *user, const worker *failed, int status,
                                  const char *message);

/* Its fields are private to spawner.c. */
typedef struct spawner {
    const job_context *job;
    host_table *hosts;
    worker_table *workers;
    spawn_error_callback *on_error;
    void *user;
    bool has_started_job;
    /* This holds the rendezvous port if worker 0 runs on this host, and is else -1. */
    int port_socket;
} spawner;

/* `self` must stay in place from now on. */
void spawner_init(spawner *self, const job_context *job, host_table *hosts, worker_table *workers,
                  spawn_error_callback *on_error, void *user);
void spawner_free(spawner *self);

/* Starts as many workers as there is room for, but none until the initial ones all have a slot. */
void spawner_fill_slots(spawner *self);

/* Whether worker 0 has started. */
bool spawner_has_started_job(const spawner *self);

#endif
