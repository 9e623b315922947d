/* Plays a plan on a cluster, and keeps a record of what happens. */
#ifndef SIM_RUNNER_H
#define SIM_RUNNER_H

#include "cluster.h"
#include "tensors.h"

typedef struct runner runner;

/* One request of one rank. */
typedef struct op_record {
    runner *runner;
    int rank;
    int submission;
    int position;
    buffers buffers;
    bool submitted;
    bool completed;
    bool wrong;
    roundel_status status;
} op_record;

/* One rank's program. */
typedef struct rank_state {
    /* The op groups that it has yet to submit in the round before `next_round`, the next one last.
     */
    int backlog[MAX_SUBMITS_A_ROUND];
    int backlog_length;
    int next_round;
    int64_t next_submit;
    int pending;
    int set_ids[MAX_SETS];
    /* It submits nothing more, or nothing after this round. */
    bool stopped;
    bool has_failed;
    bool left;

    /* Indexed by op group * MAX_GROUP + position. */
    op_record *records;
    /* Those indices for the requests that succeeded, as they completed. */
    int history[MAX_TENSORS];
    int history_length;
} rank_state;

struct runner {
    job_plan job_plan;
    cluster cluster;
    rank_state ranks[MAX_RANKS];
    block reduced[MAX_TENSORS][2];
    int submits;
    int piggybacked;
    /* In the other rounds, a rank keeps the order of the plan. */
    int shuffles_one_in;
    int64_t ending_time;
    bool ending_happened;
    /* The count of control messages at the rank whose turn it is, when that began. */
    int64_t control_messages;
};

runner *runner_new(uint64_t seed);
void runner_free(runner *self);

/* Each returns when the job has come to rest. The second shuts every rank down. */
void runner_run(runner *self);
void runner_shut_down(runner *self);

#endif
