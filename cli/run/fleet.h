/* All the hosts of a job: this one's squad, and the others through their agents.
 *
 *     supervisor ─┬─ ranks on this host
 *                 ├─ ssh ╌╌ guard ── agent ── ranks on another
 *                 └─ ssh ╌╌ ...
 *
 * No rank starts until every host has answered. */
#ifndef CLI_RUN_FLEET_H
#define CLI_RUN_FLEET_H

#include "remote.h"

typedef struct fleet fleet;

/* It starts out as zeros, but for the fields above `here`. */
struct fleet {
    const job_plan *plan;
    console *out;
    audience audience;
    /* A host cannot be reached, cannot run its ranks or is lost. */
    void (*on_trouble)(void *user, int status, const char *message);
    /* Hears of every child that ends, for those that the owner has started. May be NULL. */
    void (*on_child_exit)(void *user, pid_t id, int wait_status);

    squad here;
    /* Each stays where it is until it is forgotten. */
    ARRAY(remote *) remotes;
    size_t ready_count;
    uv_timer_t ticker;
    host only_host;
    const host *hosts;
    size_t host_count;
    whereabouts place;
    int reservation;
    /* No more ranks are to be started. */
    bool is_recalled;
    /* The whole job is stopped, as by Ctrl-Z. */
    bool is_suspended;
};

/* Whatever goes wrong, now or later, goes to on_trouble(). `file_limit` is what children get. */
void fleet_launch(fleet *self, uv_loop_t *loop, struct rlimit file_limit);

/* Instead of that, for an owner that starts ranks itself. fleet_call() takes the first fields of
 * `*blank` and returns as remote_call(), with the fleet's own remote or else NULL. */
roundel_status fleet_open(fleet *self, uv_loop_t *loop, struct rlimit file_limit,
                          roundel_fault *fault);
int fleet_call(fleet *self, const remote *blank, remote **out, roundel_fault *fault);

/* Frees a remote that is spent. Not from within one of the fleet's calls. */
void fleet_forget(fleet *self, remote *spent);

/* Collects every child that has ended. Returns false once none is left, adopted ones included. */
bool fleet_reap(fleet *self);

/* The audience hears of each rank that is frozen, some at once and some later. */
void fleet_call_roll(fleet *self);

void fleet_signal_ranks(fleet *self, int number);

/* Reaches the ranks and whatever they have started. */
void fleet_signal_everything(fleet *self, int number);

/* Lets go of the hosts that have no ranks yet or, with `all`, of every one that is left. */
void fleet_hang_up(fleet *self, bool all);

/* Does that to each tap that carries ranks' output. */
void fleet_each_tap(fleet *self, void (*action)(tap *));

/* Only after the loop has closed. */
void fleet_free(fleet *self);

#endif
