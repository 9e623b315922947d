/* The supervisor's end of one other host: its ssh process, and the channel to its agent. */
#ifndef CLI_RUN_REMOTE_H
#define CLI_RUN_REMOTE_H

#include "channel.h"
#include "reception.h"
#include "relay.h"
#include "squad.h"

typedef enum remote_state {
    REMOTE_CALLED,
    REMOTE_READY,
    REMOTE_STARTED,
    REMOTE_OVER /* It is done, or lost, or has been hung up on. */
} remote_state;

typedef struct remote remote;

/* It starts out as zeros, but for the fields above `state`. */
struct remote {
    const job_plan *plan;
    const host *host;
    const audience *audience;
    void (*on_ready)(remote *self);
    /* The message names the host. This may come more than once. */
    void (*on_trouble)(remote *self, int status, const char *message);
    void *user;

    remote_state state;
    pid_t ssh; /* 0 unless it is running. */
    channel agent;
    tap errors;
    tail last_words;
    int ticks;
    int running;
    /* Output since its last rank ended. */
    size_t late_bytes;
    /* What its agent has answered. The port is only for rank 0's host. */
    whereabouts place;
    int port;
};

/* Returns 0, or fills in `fault` and returns an exit status. */
int remote_call(remote *self, uv_loop_t *loop, struct rlimit file_limit, roundel_fault *fault);

/* Gives it a variable as this process has it now. */
void remote_export(remote *self, const char *name);
void remote_start(remote *self, const seat *seat);

/* For every TICK_MILLISECONDS. */
void remote_tick(remote *self);

/* For when its ssh has been reaped. */
void remote_note_exit(remote *self, int wait_status);

/* Its agent then kills whatever it runs. */
void remote_hang_up(remote *self);

/* Whether it is over, and neither the loop nor a process is left to refer to it. */
bool remote_is_spent(const remote *self);

#endif
