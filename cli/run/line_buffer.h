/* Buffers one of a rank's output streams, so that it reaches the console in whole lines. */
#ifndef CLI_RUN_LINE_BUFFER_H
#define CLI_RUN_LINE_BUFFER_H

#include "console.h"

/* The last bytes of a stream, as a string. There is room for the longest error that the library
 * gives, and a few lines after it. */
typedef struct tail {
    char string[sizeof(roundel_fault) + 512];
} tail;

void tail_add(tail *self, const char *bytes, size_t length);

/* The owner sets the first two fields. The rest is private, and starts out as zeros. */
typedef struct line_buffer {
    console_source source;
    console *out;
    bool is_streaming; /* The current line is passed on as it comes. */
    char *held;        /* The start of a line that has not ended yet. */
    size_t held_length;
    double ended_at; /* When the stream ended, or 0. */
    tail tail;
} line_buffer;

/* A length of 0 ends the stream, and with it any unfinished line. */
void line_buffer_add(line_buffer *stream, const char *bytes, size_t length);

/* Returns the time at which the stream ended, or 0 if it has not. */
double line_buffer_ended_at(const line_buffer *stream);

/* Returns the stream's last bytes. The string is the buffer's, and changes as more come. */
const char *line_buffer_tail(const line_buffer *stream);

#endif
