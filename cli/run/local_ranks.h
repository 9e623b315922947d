/* Spawns and signals the ranks on this host, and reads their output. */
#ifndef CLI_RUN_LOCAL_RANKS_H
#define CLI_RUN_LOCAL_RANKS_H

#include "affinity.h"
#include "child.h"
#include "descendants.h"
#include "environment.h"
#include "first_exit.h"
#include "pipe_reader.h"
#include "rank_callbacks.h"
#include "stop_request.h"

/* Its fields are private to local_ranks.c. One that is all zeros has no ranks. */
typedef struct local_ranks {
    uv_loop_t *loop;
    rank_callbacks callbacks;
    ARRAY(struct rank_process *) processes;
    int spawn_count;
    int first_exit_file;
    processors processors;
    exclusions excluded;
    uv_timer_t timer;
    stop_request stop;
    double stop_asked_at; /* 0 until the ranks are asked to stop. */
} local_ranks;

void local_ranks_init(local_ranks *self, uv_loop_t *loop, rank_callbacks callbacks);

/* Starts one rank and returns 0, or fills in `fault` and returns an exit status. With `binds`, the
 * rank gets cores of its own in place of `options.cores`. */
int local_ranks_spawn(local_ranks *self, const placement *place, child_options options, bool binds,
                      roundel_fault *fault);

/* Returns how many ranks it has tried to start, removed ones included. */
int local_ranks_spawn_count(const local_ranks *self);

int local_ranks_running_count(const local_ranks *self);
bool local_ranks_has(const local_ranks *self, int rank);

/* Keeps the job's signals away from a child that is not part of the job, such as ssh, until
 * that child exits. Returns false if memory ran out. */
bool local_ranks_exclude(local_ranks *self, pid_t id);

/* Call it for each child that has been reaped, whether or not it is a rank. */
void local_ranks_note_exit(local_ranks *self, pid_t id, int wait_status);

/* Tells the ranks that are still joining the job. */
void local_ranks_announce_exit(const local_ranks *self, first_exit exited);

/* Calls on_frozen() for each rank that is frozen now. */
void local_ranks_check_frozen(const local_ranks *self);

/* Sends SIGUSR1 or SIGUSR2 to each rank, or to the program that it wraps. A rank that is starting
 * gets it once it has a handler. */
void local_ranks_notify(local_ranks *self, int number);

/* Asks the ranks to stop, and in time all that they leave behind, as stop_request.h describes. */
void local_ranks_ask_to_stop(local_ranks *self, int number);

/* Sends SIGTERM to one rank, and to the commands that it runs if it is a wrapper. */
void local_ranks_ask_to_leave(const local_ranks *self, int rank);

/* Kills one rank and its process group. */
void local_ranks_kill(const local_ranks *self, int rank);

/* Signals the ranks and whatever they have started. */
void local_ranks_signal_tree(const local_ranks *self, int number);

void local_ranks_each_reader(local_ranks *self, void (*action)(pipe_reader *));

/* Frees the ranks whose process and output have ended. A callback must not call it. */
void local_ranks_remove_ended(local_ranks *self);

/* The loop must have closed. */
void local_ranks_free(local_ranks *self);

#endif
