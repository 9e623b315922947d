/* Reads a pipe from the event loop, and pauses while its consumer is full. */
#ifndef CLI_RUN_PIPE_READER_H
#define CLI_RUN_PIPE_READER_H

#include <stdbool.h>
#include <uv.h>

typedef struct pipe_reader pipe_reader;

struct pipe_reader {
    /* A length of 0 is the end of the pipe, and comes once. */
    void (*on_data)(pipe_reader *self, const char *bytes, size_t length);
    /* While this is true the reader pauses, so that the writer blocks. It may be NULL. */
    bool (*is_full)(const pipe_reader *self);
    void *user;

    /* The rest is private, and starts out as zeros. */
    uv_poll_t poll;
    int pipe;
    bool is_open;
    bool is_paused;
    bool is_in_loop;
};

/* Takes over `pipe`, even on failure, and returns 0 or a libuv error. The caller has set the public
 * fields, and must keep `self` in place for as long as it is in the loop. */
int pipe_reader_open(pipe_reader *self, uv_loop_t *loop, int pipe);

/* These do nothing to a reader that is not open. Draining passes on what the pipe holds now. */
void pipe_reader_resume(pipe_reader *self);
void pipe_reader_drain(pipe_reader *self);
void pipe_reader_close(pipe_reader *self);

bool pipe_reader_is_open(const pipe_reader *self);
bool pipe_reader_is_paused(const pipe_reader *self);

/* The loop refers to a reader from its opening until a turn or so after it has closed. */
bool pipe_reader_is_in_loop(const pipe_reader *self);

#endif
