/* The workers of an elastic job, oldest first.
 *
 * A worker's id is its RANK and the tag on its output, and is not its rank in any group. A worker
 * on another host has an agent of its own. */
#ifndef CLI_RUN_ELASTIC_WORKER_TABLE_H
#define CLI_RUN_ELASTIC_WORKER_TABLE_H

#include "run/cluster.h"

enum {
    /* A worker that has run for this long is sure to have got the job's state. */
    WORKER_STABLE_SECONDS = 60
};

#define ANY_HOST SIZE_MAX

/* Only the table changes a worker, so it hands out const pointers. They stay valid until
 * worker_table_remove_ended(). */
typedef struct worker {
    /* This is the index of its host in the host table. */
    size_t host_index;
    /* This is its host as an agent sees it: with one slot, and the worker's id as `first_rank`. */
    host host;
    /* `place.rank` is its id. */
    placement place;
    remote *remote; /* NULL on this host. */
    /* It joins a job that is running, and so begins without the state. */
    bool is_joiner;
    bool is_started;
    /* It has been asked to leave. */
    bool is_leaving;
    bool has_ended;
    int times_frozen;
    /* Until the worker starts, this is when it was added. */
    double started_at;
} worker;

/* Its fields are private to worker_table.c. */
typedef struct worker_table {
    cluster *cluster;
    ARRAY(worker *) workers;
} worker_table;

/* Whether it started more than WORKER_STABLE_SECONDS ago. */
bool worker_is_stable(const worker *self);

void worker_table_init(worker_table *self, cluster *cluster);
void worker_table_free(worker_table *self);

/* Adds a worker that has not started. Returns NULL if memory ran out. */
const worker *worker_table_add(worker_table *self, size_t host_index, const host *at,
                               placement place, bool is_joiner);

/* Connects to the worker's host, and returns as cluster_connect() does. */
int worker_table_connect(worker_table *self, const worker *which, remote_callbacks callbacks,
                         roundel_fault *fault);

/* Returns the workers from index 0 up, ended ones included, and then NULL. */
const worker *worker_table_at(const worker_table *self, size_t index);

/* Returns NULL unless a worker that has not ended has that id. */
const worker *worker_table_find(const worker_table *self, int id);

/* Returns the worker of that remote, even if it has ended. */
const worker *worker_table_find_remote(const worker_table *self, const remote *connection);

/* Counts the workers that have not ended, on one host or on ANY_HOST. */
int worker_table_count(const worker_table *self, size_t host_index);

/* Whether a worker is left that keeps the job alive. A joiner that has yet to start does not, since
 * it would find no job. */
bool worker_table_has_job(const worker_table *self);

void worker_table_mark_started(worker_table *self, const worker *which);
void worker_table_mark_frozen(worker_table *self, const worker *which);
void worker_table_mark_ended(worker_table *self, const worker *which);

/* Sends SIGTERM, upon which a worker leaves the job. One that has not started ends at once. */
void worker_table_ask_to_leave(worker_table *self, const worker *which);

/* Kills the worker and what it has started. */
void worker_table_kill(worker_table *self, const worker *which);

/* Frees the workers that have ended, because a job may go through any number of them. A callback
 * from the cluster must not call it. */
void worker_table_remove_ended(worker_table *self);

#endif
