/* What the supervisor and an agent say to each other, over the agent's standard input and output.
 *
 *   agent       the greeting, after whatever the login shell has printed
 *   supervisor  FOLDER, each SETTING and WORD, and PREPARE
 *   agent       READY
 *   supervisor  once all hosts are ready, the SETTINGs for rank 0's place, and START for each rank
 *   agent       OUTPUT, ERRORS and EXIT as they happen, and DONE when no process is left
 *
 * No shell sees any of that, and it is on no command line. Both send a BEAT at every tick. */
#ifndef CLI_RUN_CHANNEL_H
#define CLI_RUN_CHANNEL_H

#include "array.h"
#include "endpoint.h"
#include "tap.h"

/* Roundel's version and a line feed follow. */
#define AGENT_GREETING "roundel agent, version "

enum {
    TICK_MILLISECONDS = 500
};

/* Where a frame has a number, the comment says what it is. */
typedef enum frame_kind {
    FRAME_BEAT,

    FRAME_FOLDER,
    FRAME_SETTING,
    FRAME_WORD,
    FRAME_PREPARE,           /* Its body is the orders. */
    FRAME_START,             /* Its body is a seat. */
    FRAME_SIGNAL_RANKS,      /* A signal. */
    FRAME_SIGNAL_EVERYTHING, /* A signal. */
    FRAME_ROLL_CALL,

    FRAME_READY,   /* The port for rank 0, and the host's whereabouts as the body. */
    FRAME_REFUSAL, /* An exit status, and the reason as the body. */
    FRAME_OUTPUT,  /* A rank. */
    FRAME_ERRORS,  /* A rank. */
    FRAME_EXIT,    /* A rank, and its wait status as the body. */
    FRAME_FROZEN,  /* A rank, in answer to a roll call. */
    FRAME_DONE
} frame_kind;

typedef struct orders {
    int32_t rank_count;
    /* Ticks without a frame until the other end counts as lost. */
    int32_t patience;
    bool has_rank_0;
    bool is_alone;
    bool binds;
} orders;

typedef struct frame {
    frame_kind kind;
    int number;
    /* A zero follows it. It lives until the callback returns. */
    const char *body;
    size_t length;
} frame;

/* False unless the body has that length. */
bool frame_read(const frame *self, void *out, size_t length);

typedef struct channel channel;

struct channel {
    void (*on_frame)(channel *self, const frame *frame);
    /* Runs once, when the other end has gone or has sent what is no frame. */
    void (*on_end)(channel *self);
    /* While this is true, nothing is read. May be NULL. */
    bool (*is_full)(const channel *self);
    /* If this is not NULL, frames follow a greeting, whose version it gets. */
    void (*on_greeting)(channel *self, const char *version);
    void *user;

    tap in;
    uv_poll_t out;
    int out_pipe;
    bool can_write;
    bool is_out_in_loop;
    bool is_greeted;
    /* It ended on what is no frame. */
    bool is_garbled;
    int silent_ticks;
    ARRAY(char) heard;
    ARRAY(char) unsent;
};

/* The caller has set the first five fields. Takes over both pipes, and returns 0 or a libuv error.
 * `self` must stay for as long as it is in the loop. */
int channel_open(channel *self, uv_loop_t *loop, int in, int out);

/* These never block. A failure shows as the channel's end. */
void channel_send(channel *self, frame_kind kind, int number, const void *body, size_t length);
void channel_send_text(channel *self, frame_kind kind, int number, const char *string);

/* Sends a beat. False once the other end has been silent for more than that many ticks. */
bool channel_tick(channel *self, int patience);

void channel_close(channel *self);
/* Whether the loop still refers to it, as it does for a while after it has closed. */
bool channel_is_in_loop(const channel *self);
void channel_free(channel *self);

#endif
