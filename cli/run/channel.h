/* The protocol between the supervisor and an agent, over the agent's standard input and output.
 *
 *   agent       the greeting, after whatever the login shell has printed
 *   supervisor  DIRECTORY, each VARIABLE and ARGUMENT, and PREPARE
 *   agent       READY
 *   supervisor  once all hosts are ready, the VARIABLEs for the rendezvous, and START for each rank
 *   agent       OUTPUT, ERRORS and EXIT as they happen, and DONE when no process is left
 *
 * No shell sees any of that, and it is on no command line. Both send a HEARTBEAT at every tick. */
#ifndef CLI_RUN_CHANNEL_H
#define CLI_RUN_CHANNEL_H

#include "array.h"
#include "pipe_reader.h"

/* Roundel's version and a line feed follow. */
#define AGENT_GREETING "roundel agent, version "

enum {
    TICK_MILLISECONDS = 500
};

typedef enum frame_kind {
    FRAME_HEARTBEAT,

    FRAME_DIRECTORY,
    FRAME_VARIABLE,
    FRAME_ARGUMENT,
    FRAME_PREPARE,     /* The body is an agent_config. */
    FRAME_START,       /* The body is a placement. */
    FRAME_NOTIFY,      /* The number is SIGUSR1 or SIGUSR2. */
    FRAME_STOP,        /* The number is the signal that asks the ranks to stop. */
    FRAME_SIGNAL_TREE, /* The number is a signal, which the ranks' descendants get too. */
    FRAME_CHECK_FROZEN,
    FRAME_FIRST_EXIT, /* The body is a first_exit. */

    FRAME_READY,   /* The number is the port for rank 0, and the body is a host_identity. */
    FRAME_FAILURE, /* The number is an exit status, and the body is the message. */
    FRAME_OUTPUT,  /* The number is a rank. */
    FRAME_ERRORS,  /* The number is a rank. */
    FRAME_EXIT,    /* The number is a rank, and the body is its wait status. */
    FRAME_FROZEN,  /* The number is a rank that CHECK_FROZEN found frozen. */
    FRAME_DONE
} frame_kind;

typedef struct agent_config {
    double grace;
    int32_t rank_count;
    /* The other end counts as lost after this many ticks without a frame. */
    int32_t timeout_ticks;
    bool has_rank_0;
    bool is_single_host;
    bool binds;
    bool is_elastic;
} agent_config;

typedef struct frame {
    frame_kind kind;
    int number;
    /* A zero follows the body, which lives until the callback returns. */
    const char *body;
    size_t length;
} frame;

/* Copies the body, or returns false if it has another length. */
bool frame_read(const frame *self, void *out, size_t length);

typedef struct channel channel;

struct channel {
    void (*on_frame)(channel *self, const frame *frame);
    /* Runs once, when the other end has gone or has sent something that is not a frame. */
    void (*on_end)(channel *self);
    /* While this is true, nothing is read. It may be NULL. */
    bool (*is_full)(const channel *self);
    /* If this is not NULL, frames follow a greeting, whose version it gets. */
    void (*on_greeting)(channel *self, const char *version);
    void *user;

    /* The rest is private, and starts out as zeros. */
    pipe_reader in;
    uv_poll_t out;
    int out_pipe;
    bool can_write;
    bool is_out_in_loop;
    bool is_greeted;
    bool is_corrupt;
    int silent_ticks;
    ARRAY(char) received;
    ARRAY(char) unsent;
};

/* Takes over both pipes, and returns 0 or a libuv error. The caller has set the public fields, and
 * must keep `self` in place for as long as it is in the loop. */
int channel_open(channel *self, uv_loop_t *loop, int in, int out);

/* These never block. A failure shows as the channel's end. */
void channel_send(channel *self, frame_kind kind, int number, const void *body, size_t length);
void channel_send_text(channel *self, frame_kind kind, int number, const char *string);

/* Sends a heartbeat. Returns false once the other end has been silent for more than that. */
bool channel_tick(channel *self, int timeout_ticks);

/* Returns the reader of the incoming pipe, so that the owner can drain, resume or close it. */
pipe_reader *channel_reader(channel *self);

size_t channel_unsent_bytes(const channel *self);
bool channel_has_received(const channel *self);

/* Whether the channel ended on something that is not a frame. */
bool channel_is_corrupt(const channel *self);

/* Returns what has come in place of the greeting. The length is 0 once the greeting has come. */
const char *channel_preamble(const channel *self, size_t *length);

void channel_close(channel *self);

/* The loop refers to a channel until a turn or so after it has closed. Free it only after that. */
bool channel_is_in_loop(const channel *self);
void channel_free(channel *self);

#endif
