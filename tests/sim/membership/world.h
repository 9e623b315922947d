/* The real consensus of an elastic job, with a model of their groups, trainers and network. */
#ifndef SIM_MEMBERSHIP_WORLD_H
#define SIM_MEMBERSHIP_WORLD_H

#include <stdbool.h>

#include "../rng.h"
#include "array.h"
#include "membership/consensus.h"

enum {
    MAX_PROCESSES = 20
};

/* A commit. Each has one before it, and 0 is the state that every process starts with. */
typedef struct commit {
    int parent;
} commit;

typedef struct process {
    consensus *consensus;
    bool is_alive;
    double started_at;
    double frozen_until;
    /* Processes on different sides do not hear each other. */
    int side;

    /* Its trainer. */
    int saved;
    uint64_t group;
    /* When it learns that its group has ended, and when it then asks for a recovery. */
    double notices_at;
    double recovers_at;
    bool has_timed_out;
    double forming_since;
} process;

typedef struct packet {
    double arrival;
    int from;
    int to;
    /* NULL for a refusal. */
    membership_message *message;
} packet;

typedef struct world {
    uint64_t seed;
    rng rng;
    double now;
    process processes[MAX_PROCESSES];
    int count;
    /* If it is not 0, processes have slots, on so many hosts, and know only rank 0's host. */
    int host_count;
    int first_size;
    ARRAY(packet) packets;
    /* One message in so many is lost, or repeated, or late. 0 for none. */
    int unreliability;
    /* A firewall between the sides refuses connections, in place of dropping them. */
    bool refuses;

    ARRAY(commit) commits;
    /* The latest for which some rank's roundel_commit() has returned. */
    int acknowledged;
    double acknowledged_at;
    bool has_gone_back;
    uint64_t groups_formed;
    /* Runs before each message is sent, so that a fault can come between any two. */
    void (*before_message)(struct world *self, int sender);
} world;

#define TIMEOUT 1.0

_Noreturn void world_fail(const world *self, const char *what);

/* The first creates the job, and the others apply to it. Does nothing when the world is full. */
void world_spawn(world *self);
/* The same, for a process with a slot. */
void world_spawn_in_slot(world *self, int launch_rank);
void world_step(world *self);
void world_free(world *self);

static inline bool is_awake(const world *self, const process *each)
{
    return each->is_alive && self->now >= each->frozen_until;
}

/* trainers.c */
void trainers_step(world *self);

#endif
