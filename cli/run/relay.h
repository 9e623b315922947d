/* Carries one of a rank's output pipes to the console, in whole lines. */
#ifndef CLI_RUN_RELAY_H
#define CLI_RUN_RELAY_H

#include "console.h"

enum {
    /* Enough for the longest error that the library gives, and a few lines after it. */
    RELAY_TAIL_BYTES = sizeof(roundel_fault) + 512
};

typedef struct relay {
    speaker voice;
    console *out; /* NULL unless the relay is open. */
    uv_poll_t poll;
    int pipe;
    bool is_paused;
    bool is_streaming; /* The current line is passed on as it comes. */
    char *held;        /* The start of a line that has not ended yet. */
    size_t held_length;
    double ended_at;                 /* When the last writer closed the pipe, or 0. */
    char tail[RELAY_TAIL_BYTES + 1]; /* The last bytes read, as a string. */
} relay;

/* Takes over `pipe`, even on failure. Returns 0 or a libuv error. `stream` starts out as zeros, and
 * must outlive the loop. */
int relay_open(relay *stream, int pipe, console *out, speaker voice);

/* A relay pauses itself while the console is full, and the rank then blocks on its pipe. */
void relay_resume(relay *stream);

/* Passes on what the pipe holds now, without waiting for more. */
void relay_drain(relay *stream);

/* Ends an unfinished line and closes the pipe. Does nothing to a relay that is not open. */
void relay_close(relay *stream);

#endif
