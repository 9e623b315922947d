/* One member's real engine, or its real server. Nothing else in the simulator knows what is inside
 * one. */
#ifndef SIM_NODE_H
#define SIM_NODE_H

#include "heap.h"
#include "model/traits.h"
#include "network.h"

typedef struct node node;

typedef struct tuning {
    algorithm algorithm;
    int64_t fusion_threshold;
    bool is_oversubscribed;
    /* The ranks of a host read each other's memory, as they do over shared memory. */
    bool has_shared_memory;
    /* Fewer than usual, so that they run out, or 0. */
    int pair_lanes;
    /* For a job with servers, as shares_divide() takes them. */
    const double *server_rates;
} tuning;

node *node_new(network *network, int rank, tuning tuning);
/* No request may be left. Checks that all its memory has come back. */
void node_free(node *self);

/* These return at once, and the callback runs in a later turn. Arrays must last until then. */
void node_submit(node *self, const roundel_op *ops, int count);
void node_add_set(node *self, const int *ranks, int count, int *id, roundel_callback callback,
                  void *user);
void node_remove_set(node *self, int id, roundel_callback callback, void *user);

void node_shut_down(node *self);
bool node_has_shut_down(const node *self);

/* Fails all its requests, and closes its links without a word. */
void node_abandon(node *self);

/* Gives the engine a turn, and runs the callbacks that are due. False if it can only wait. */
bool node_turn(node *self);

/* Visits the `user` of each request whose tensor is on the move. */
void node_each_running(const node *self, void (*visit)(void *user));

/* For a request's callback: whether its inputs rode on its negotiation. */
bool node_has_piggybacked(const node *self, const void *user);

/* Once the group has ended, what was matched no longer goes before what was sequenced. */
bool node_keeps_one_order(const node *self);

/* Those that the ranks agreed on without the sequencer. */
uint64_t node_matched_batches(const node *self);

const meter *node_memory(const node *self);

#endif
