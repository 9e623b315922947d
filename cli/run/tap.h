/* Reads a pipe whenever it has something, unless whoever takes the bytes is full. */
#ifndef CLI_RUN_TAP_H
#define CLI_RUN_TAP_H

#include <stdbool.h>
#include <uv.h>

typedef struct tap tap;

struct tap {
    /* A length of 0 is the end, and comes once. */
    void (*take)(tap *self, const char *bytes, size_t length);
    /* While it is true the tap pauses itself, and the writer blocks on the pipe. May be NULL. */
    bool (*is_full)(const tap *self);
    void *user;

    uv_poll_t poll;
    int pipe;
    bool is_open;
    bool is_paused;
    /* The loop refers to it, from its opening until a while after it has closed. */
    bool is_in_loop;
};

/* The caller has set the first three fields. Takes over `pipe`, even on failure, and returns 0 or a
 * libuv error. `self` must stay for as long as it is in the loop. */
int tap_open(tap *self, uv_loop_t *loop, int pipe);

/* These do nothing to a tap that is not open. Draining passes on what the pipe holds now. */
void tap_resume(tap *self);
void tap_drain(tap *self);
void tap_close(tap *self);

#endif
