/* The job's standard output and standard error.
 *
 * A worker thread does the writing, because a reader that has stalled must not keep the supervisor
 * from stopping the job, and O_NONBLOCK would change the streams for everyone who shares them. One
 * queue serves both streams, so their lines stay whole and in order when they meet in one file. */
#ifndef CLI_RUN_CONSOLE_H
#define CLI_RUN_CONSOLE_H

#include <stdbool.h>
#include <uv.h>

#include "fault.h"

typedef struct console_block console_block;

/* Something that writes lines. Its address is its identity. */
typedef struct speaker {
    int fd; /* STDOUT_FILENO or STDERR_FILENO. */
    char tag[16];
} speaker;

typedef struct console {
    uv_loop_t *loop;
    uv_work_t work;
    console_block *first;
    console_block *last;
    console_block *writing; /* The worker's, while it is not NULL. */
    size_t queued_bytes;
    bool is_one_file;
    /* These go by descriptor. */
    struct console_line {
        const speaker *owner; /* NULL when the last line is finished. */
        bool has_tag;
    } lines[3];
    int errors[3]; /* The first errno. A stream that has one drops its output. */
    void (*on_written)(void *user);
    void *user;
} console;

void console_init(console *out, uv_loop_t *loop, void (*on_written)(void *user), void *user);

/* Queues bytes, with the speaker's tag at the start of each line and after each carriage return.
 * A line that another speaker left unfinished is ended first. */
void console_write(console *out, const speaker *from, const char *bytes, size_t length);
void console_end_line(console *out, const speaker *from);

/* Queues a line of the launcher's own for standard error. */
PRINTF_LIKE(2) void console_say(console *out, const char *format, ...);

/* Starts writing what is queued; call it before the loop waits. `on_written` runs whenever the
 * worker has finished a batch. */
void console_flush(console *out);

/* True when writers should wait, to keep the queue bounded. */
bool console_is_full(const console *out);
bool console_is_idle(const console *out);

#endif
