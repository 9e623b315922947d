/* Plays a script on a cluster, and keeps a record of what happens. */
#ifndef SIM_PLAYER_H
#define SIM_PLAYER_H

#include "cluster.h"
#include "tensors.h"

typedef struct player player;

/* One request of one rank. */
typedef struct ticket {
    player *player;
    int rank;
    int unit;
    int position;
    buffers buffers;
    bool submitted;
    bool completed;
    bool wrong;
    roundel_status status;
} ticket;

/* One rank's program. */
typedef struct actor {
    /* The op groups that it has yet to submit in the round before `next_round`, the next one last.
     */
    int agenda[MAX_UNITS_A_ROUND];
    int agenda_length;
    int next_round;
    int64_t next_submit;
    int pending;
    int set_ids[MAX_SETS];
    /* It submits nothing more, or nothing after this round. */
    bool stopped;
    bool discouraged;
    bool left;
    int farewells;

    /* Indexed by op group * MAX_GROUP + position. */
    ticket *tickets;
    /* Those indices for the requests that succeeded, as they completed. */
    int history[MAX_TENSORS];
    int history_length;
} actor;

struct player {
    script script;
    cluster cluster;
    actor actors[MAX_RANKS];
    block reduced[MAX_TENSORS][2];
    int submits;
    int64_t ending_time;
    bool ending_happened;
    /* The count of control messages at the rank whose turn it is, when that began. */
    int64_t control_messages;
};

player *player_new(uint64_t seed);
void player_free(player *self);

/* Each returns when the job has come to rest. The second shuts every rank down. */
void player_play(player *self);
void player_leave(player *self);

#endif
