/* What a job is to do, drawn from a seed before it starts. */
#ifndef SIM_SCRIPT_H
#define SIM_SCRIPT_H

#include "layout.h"
#include "node.h"

enum {
    MAX_RANKS = 72,
    MAX_SETS = 4,
    MAX_ROUNDS = 8,
    MAX_UNITS_A_ROUND = 16,
    MAX_GROUP = 4,
    MAX_UNITS = MAX_ROUNDS * MAX_UNITS_A_ROUND,
    MAX_TENSORS = MAX_UNITS * MAX_GROUP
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

typedef enum discord {
    AGREED,
    WIDER_ROWS,
    HIGHER_PRIORITY
} discord;

/* One submit by each of some ranks. */
typedef struct unit {
    /* Empty for an unnamed one. Later rounds use the same names again. */
    char name[16];
    /* An index into the script's sets. */
    int set;
    rank_list members;
    /* For each member, whether it joins instead of submitting this. */
    bool absent[MAX_RANKS];
    /* Where there are absent members, the op group that is their join. */
    int join;
    /* How the rank `dissenter` departs from the others' last tensor. */
    discord discord;
    int dissenter;
    roundel_status expected;
    int length;
    tensor tensors[MAX_GROUP];
} unit;

typedef enum ending {
    RUNS_TO_THE_END,
    CRASH,
    /* Straight after it has sent control messages, so that its peers hear different things. */
    CRASH_IN_MID_SPEECH,
    EARLY_SHUTDOWN
} ending;

typedef struct script {
    layout layout;
    topology topology;
    conditions conditions;
    tuning tuning;
    bool uses_ordered_mode;
    /* One operation in this many draws a priority. */
    int priority_rarity;

    /* The first is all ranks. */
    rank_list sets[MAX_SETS];
    bool set_exists[MAX_SETS];
    int set_count;

    /* A rank waits for its requests of one round, and for nothing else, before it starts the next.
     * Round i has the op groups from round_starts[i] to round_starts[i + 1]. */
    int round_count;
    int round_starts[MAX_ROUNDS + 1];
    int unit_count;
    unit units[MAX_UNITS];

    /* It befalls `victim` some time after this many submits by all ranks. */
    ending ending;
    int victim;
    int submits_before_ending;
} script;

/* `self` starts as all zeros. The caller frees the topology. */
void script_draw(script *self, dice *dice);

/* The rank's place among the members, or -1. */
int unit_member(const unit *self, int rank);
bool unit_is_submitted_by(const unit *self, int rank);

static inline const roundel_op *unit_op(const unit *self)
{
    return &self->tensors[0].op;
}

#endif
