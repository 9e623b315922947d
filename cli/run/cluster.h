/* All the processes of a job: the ranks on this host, and the other hosts through their agents.
 *
 *     supervisor ─┬─ ranks on this host
 *                 ├─ ssh ╌╌ reaper ── agent ── ranks on another
 *                 └─ ssh ╌╌ ...
 *
 * It spawns, signals and reaps them. Which ranks start where is for static_job.c or the elastic
 * driver to decide. Everything runs on the loop's thread. */
#ifndef CLI_RUN_CLUSTER_H
#define CLI_RUN_CLUSTER_H

#include "child.h"
#include "console.h"
#include "remote.h"

typedef struct cluster cluster;

/* Runs for every child that ends, so that the owner hears of those that it started itself. */
typedef void child_exit_callback(void *user, pid_t id, int wait_status);

/* on_child_exit() gets `ranks.user`. Returns NULL if memory ran out. */
cluster *cluster_create(const job_spec *spec, uv_loop_t *loop, console *out, rank_callbacks ranks,
                        child_exit_callback *on_child_exit);

/* Raises the limit on open files, and makes the job's secret. It must come before any spawning. */
roundel_status cluster_open(cluster *self, roundel_fault *fault);

/* Returns the limit on open files that children should get. */
struct rlimit cluster_file_limit(const cluster *self);

/* Both return 0, or fill in `fault` and return an exit status. The remote is the cluster's, and may
 * be set even on failure. `at` must outlive it. */
int cluster_spawn_local(cluster *self, const placement *place, child_input input,
                        roundel_fault *fault);
int cluster_connect(cluster *self, const host *at, remote_callbacks callbacks, remote **out,
                    roundel_fault *fault);

/* The same for a remote that stays the caller's, and gets none of the calls below. */
int cluster_connect_apart(cluster *self, remote *own, roundel_fault *fault);

bool cluster_has_remotes(const cluster *self);

/* Returns the remotes from index 0 up, closed ones included, and then NULL. */
const remote *cluster_remote_at(const cluster *self, size_t index);

/* Counts the ranks that are running, on this host and on those that are not lost. */
int cluster_running_count(const cluster *self);
bool cluster_has_local_rank(const cluster *self, int rank);

/* Once the job is ending, nothing more may be spawned. */
void cluster_stop_spawning(cluster *self);
bool cluster_can_spawn(const cluster *self);

/* Collects every child that has ended. Returns false once none is left, adopted ones included. */
bool cluster_reap(cluster *self);

/* Calls on_frozen() for each rank that is frozen: at once for this host, and later for others. */
void cluster_check_frozen(cluster *self);

/* Tells the ranks on every host, the first time that it is called. */
void cluster_announce_exit(cluster *self, first_exit exited);

/* These do what local_ranks.h says, the first two on every host. */
void cluster_notify(cluster *self, int number);
void cluster_ask_to_stop(cluster *self, int number);
void cluster_ask_local_rank_to_leave(cluster *self, int rank);
void cluster_kill_local_rank(cluster *self, int rank);

/* Returns the signals that cluster_notify() has had, for the ranks that were not there yet. */
signal_mask cluster_notifications(const cluster *self);

/* Signals the ranks and whatever they have started. */
void cluster_signal_tree(cluster *self, int number);

/* Whether the whole job is stopped, as by Ctrl-Z. */
bool cluster_is_suspended(const cluster *self);

/* The first disconnects the hosts that have no ranks yet, and the second every host that is left.
 * Both stop the spawning. */
void cluster_disconnect_idle(cluster *self);
void cluster_disconnect_all(cluster *self);

/* Applies `action` to each reader that carries ranks' output. */
void cluster_each_reader(cluster *self, void (*action)(pipe_reader *));

/* These free a remote for which remote_can_free() is true, and the local ranks that have ended. A
 * callback must not call them. */
void cluster_remove_remote(cluster *self, remote *closed);
void cluster_remove_ended_ranks(cluster *self);

/* The loop must have closed. `self` may be NULL. */
void cluster_free(cluster *self);

#endif
