/* Carries one of a rank's output streams to the console, in whole lines. */
#ifndef CLI_RUN_RELAY_H
#define CLI_RUN_RELAY_H

#include "console.h"

/* The last bytes of a stream, as a string. There is room for the longest error that the library
 * gives, and a few lines after it. */
typedef struct tail {
    char string[sizeof(roundel_fault) + 512];
} tail;

void tail_add(tail *self, const char *bytes, size_t length);

/* It starts out as zeros, but for the first two fields. */
typedef struct relay {
    speaker voice;
    console *out;
    bool is_streaming; /* The current line is passed on as it comes. */
    char *held;        /* The start of a line that has not ended yet. */
    size_t held_length;
    double ended_at; /* When the stream ended, or 0. */
    tail tail;
} relay;

/* A length of 0 ends the stream, and with it any unfinished line. */
void relay_take(relay *stream, const char *bytes, size_t length);

#endif
