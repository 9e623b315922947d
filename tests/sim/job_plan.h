/* What a job is to do, drawn from a seed before it starts. */
#ifndef SIM_JOB_PLAN_H
#define SIM_JOB_PLAN_H

#include "layout.h"
#include "node.h"

enum {
    MAX_RANKS = 72,
    MAX_SETS = 4,
    MAX_ROUNDS = 8,
    MAX_SUBMITS_A_ROUND = 16,
    MAX_GROUP = 4,
    MAX_SUBMITS = MAX_ROUNDS * MAX_SUBMITS_A_ROUND,
    MAX_TENSORS = MAX_SUBMITS * MAX_GROUP
};

typedef struct rank_list {
    int count;
    int ranks[MAX_RANKS];
} rank_list;

typedef struct tensor {
    /* All but the name, the shape and the buffers. A send stands for its receive too. */
    roundel_op op;
    sample sample;
    /* Where ranks give different numbers of rows, this is the most. */
    int rows;
    int width;
    bool in_place;
} tensor;

typedef enum disagreement {
    AGREED,
    WIDER_ROWS,
    HIGHER_PRIORITY
} disagreement;

/* One submit by each of some ranks. */
typedef struct submission {
    /* Empty for an unnamed one. Later rounds use the same names again. */
    char name[16];
    /* An index into the plan's sets. */
    int set;
    rank_list members;
    /* For each member, whether it joins instead of submitting this. */
    bool absent[MAX_RANKS];
    /* Where there are absent members, the op group that is their join. */
    int join;
    /* How the rank `odd_rank` departs from the others' last tensor. */
    disagreement disagreement;
    int odd_rank;
    roundel_status expected;
    int length;
    tensor tensors[MAX_GROUP];
} submission;

typedef enum ending {
    RUNS_TO_THE_END,
    CRASH,
    /* Straight after it has sent control messages, so that its peers hear different things. */
    CRASH_WHILE_SENDING,
    EARLY_SHUTDOWN
} ending;

typedef struct job_plan {
    layout layout;
    topology topology;
    conditions conditions;
    tuning tuning;
    bool uses_ordered_mode;
    /* Most rounds are one small all-reduce, which is what gets piggybacked. */
    bool mostly_blocks;
    tensor small_allreduce;
    /* One operation in this many draws a priority, and one in this many is a send. */
    int priority_rarity;
    int send_rarity;

    /* The first is all ranks. */
    rank_list sets[MAX_SETS];
    bool set_exists[MAX_SETS];
    int set_count;

    /* A rank waits for its requests of one round, and for nothing else, before it starts the next.
     * Round i has the op groups from round_starts[i] to round_starts[i + 1]. */
    int round_count;
    int round_starts[MAX_ROUNDS + 1];
    int submission_count;
    submission submissions[MAX_SUBMITS];

    /* It befalls `victim` some time after this many submits by all ranks. */
    ending ending;
    int victim;
    int submits_before_ending;
} job_plan;

/* `self` starts as all zeros. The caller frees the topology. */
void job_plan_draw(job_plan *self, rng *rng);

/* The rank's place among the members, or -1. */
int submission_member(const submission *self, int rank);
bool submission_is_submitted_by(const submission *self, int rank);

static inline const roundel_op *submission_op(const submission *self)
{
    return &self->tensors[0].op;
}

#endif
