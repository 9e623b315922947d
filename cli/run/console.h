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

/* One writer of lines, such as a rank's standard error. The console tells them apart by address. */
typedef struct console_source {
    int fd; /* STDOUT_FILENO or STDERR_FILENO. */
    char tag[16];
} console_source;

/* Its fields are private to console.c. */
typedef struct console {
    uv_loop_t *loop;
    uv_work_t work;
    console_block *first;
    console_block *last;
    console_block *writing; /* The worker thread owns this list. */
    size_t queued_bytes;
    bool is_one_file;
    /* These two are indexed by descriptor. */
    struct console_line {
        const console_source *owner; /* NULL when the last line is finished. */
        bool has_tag;
    } lines[3];
    int errors[3]; /* The first errno. A stream that has one drops its output. */
    void (*on_written)(void *user);
    void *user;
} console;

void console_init(console *out, uv_loop_t *loop, void (*on_written)(void *user), void *user);

/* Queues bytes, with the source's tag at the start of each line and after each carriage return.
 * A line that another source left unfinished is ended first. */
void console_write(console *out, const console_source *from, const char *bytes, size_t length);
void console_end_line(console *out, const console_source *from);

/* Queues a line of the launcher's own for standard error. */
PRINTF_LIKE(2) void console_log(console *out, const char *format, ...);

/* Starts writing what is queued; call it before the loop waits. `on_written` runs whenever the
 * worker has finished a batch. */
void console_flush(console *out);

/* Returns the errno of that stream's first failed write, or 0. */
int console_error(const console *out, int fd);

/* While this is true, writers should wait, so that the queue stays bounded. */
bool console_is_full(const console *out);
bool console_is_idle(const console *out);

#endif
