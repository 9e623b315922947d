/* The workers of an elastic job. The pool keeps the hosts' slots filled, and that is all: the ranks
 * themselves agree on who belongs to the job.
 *
 * A worker's number is its RANK and the tag on its output, and is not its rank in any group. Number
 * 0 founds the job, and is never used again. A worker on another host has an agent of its own. */
#ifndef CLI_RUN_ELASTIC_POOL_H
#define CLI_RUN_ELASTIC_POOL_H

#include "discovery.h"
#include "run/fleet.h"

/* A host that has been listed at some time. */
typedef struct site {
    /* Its slots are 0 while it is not listed. */
    host host;
    /* Empty until it is known. */
    endpoint_text address;
    /* In a row, that is without a worker that lasted. */
    int failures;
    double resting_until;
} site;

typedef struct pool pool;

typedef struct hand {
    pool *pool;
    size_t site;
    /* The site as if it had only this worker, whose number is its `first_rank`. */
    host host;
    seat seat;
    remote *remote;
    bool is_late;
    bool is_started;
    bool has_notice;
    bool is_over;
    /* At how many roll calls it was frozen. */
    int times_frozen;
    double began;
} hand;

/* It starts out as zeros, but for the fields above `sites`. */
struct pool {
    fleet *fleet;
    /* No worker is left, or the job cannot go on. The message may be NULL. */
    void (*on_end)(void *user, int status, const char *message);

    ARRAY(site) sites;
    /* The oldest comes first. Each stays where it is until it and its remote are over. */
    ARRAY(hand *) hands;
    uv_timer_t timer;
    discovery discovery;
    double next_discovery;
    bool has_hosts;
    bool has_complained;
    double began;
    bool is_founded;
    double paused_until;
    int failures;
    /* When the first worker came to the end of the program, or 0. */
    double finished_at;
    /* Of the latest worker to fail, or 0. */
    double failed_at;
    int late_status;
    /* A worker that was hired since then has finished too, so the job has got over it. */
    bool is_mended;
    int roll_calls;
    double next_roll_call;
    bool has_said_who_is_left;
};

/* Whatever goes wrong goes to on_end(). */
void pool_open(pool *self, uv_loop_t *loop, struct rlimit file_limit);

void pool_note_exit(pool *self, int number, int wait_status);
void pool_note_frozen(pool *self, int number);
void pool_note_child(pool *self, pid_t id, int wait_status);

/* Only after the loop has closed. */
void pool_free(pool *self);

#endif
