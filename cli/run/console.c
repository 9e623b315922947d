#include "console.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "macros.h"
#include "text.h"

enum {
    BLOCK_BYTES = 8 << 10,
    FULL_BYTES = 1 << 20
};

struct console_block {
    console_block *next;
    int fd;
    int error;
    size_t length;
    char bytes[BLOCK_BYTES];
};

static bool are_one_file(int first_fd, int second_fd)
{
    struct stat first;
    struct stat second;

    return fstat(first_fd, &first) == 0 && fstat(second_fd, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

void console_init(console *out, uv_loop_t *loop, void (*on_written)(void *user), void *user)
{
    *out = (console){
        .loop = loop,
        .work.data = out,
        .is_one_file = are_one_file(STDOUT_FILENO, STDERR_FILENO),
        .on_written = on_written,
        .user = user,
    };
}

static console_block *block_with_room(console *out, int fd)
{
    if (out->last && out->last->fd == fd && out->last->length < BLOCK_BYTES)
        return out->last;

    console_block *block = calloc(1, sizeof *block);
    if (!block)
        return NULL;
    block->fd = fd;
    if (out->last)
        out->last->next = block;
    else
        out->first = block;
    out->last = block;
    out->queued_bytes += sizeof *block;
    return block;
}

static void enqueue(console *out, int fd, const char *bytes, size_t length)
{
    while (length > 0 && out->errors[fd] == 0) {
        console_block *block = block_with_room(out, fd);
        if (!block) {
            out->errors[fd] = ENOMEM;
            return;
        }

        size_t part = MIN(length, BLOCK_BYTES - block->length);
        memcpy(block->bytes + block->length, bytes, part);
        block->length += part;
        bytes += part;
        length -= part;
    }
}

static struct console_line *line_of(console *out, const console_source *from)
{
    return &out->lines[out->is_one_file ? STDOUT_FILENO : from->fd];
}

void console_end_line(console *out, const console_source *from)
{
    struct console_line *line = line_of(out, from);

    if (line->owner == from) {
        enqueue(out, from->fd, "\n", 1);
        *line = (struct console_line){0};
    }
}

/* Returns the length up to and including the first line feed or carriage return. */
static size_t piece_length(const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] == '\n' || bytes[i] == '\r')
            return i + 1;
    return length;
}

static void write_piece(console *out, const console_source *from, const char *bytes, size_t length)
{
    struct console_line *line = line_of(out, from);
    char last = bytes[length - 1];

    /* A tag with no text to follow would overwrite a line that is being redrawn. */
    bool only_moves = length == 1 && (last == '\r' || (last == '\n' && line->owner));
    if (!line->has_tag && !only_moves)
        enqueue(out, from->fd, from->tag, strlen(from->tag));
    enqueue(out, from->fd, bytes, length);
    line->owner = last == '\n' ? NULL : from;
    line->has_tag = last != '\n' && last != '\r';
}

void console_write(console *out, const console_source *from, const char *bytes, size_t length)
{
    const console_source *owner = line_of(out, from)->owner;

    if (length > 0 && owner && owner != from)
        console_end_line(out, owner);
    while (length > 0) {
        size_t part = piece_length(bytes, length);

        write_piece(out, from, bytes, part);
        bytes += part;
        length -= part;
    }
}

void console_log(console *out, const char *format, ...)
{
    static const console_source launcher = {STDERR_FILENO, "roundel: "};
    char buffer[sizeof(roundel_fault)];
    text line = TEXT_IN(buffer);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);
    console_write(out, &launcher, buffer, strlen(buffer));
    console_end_line(out, &launcher);
}

/* Returns 0 or errno. Whoever shares the stream may have made it non-blocking. */
static int write_block(const console_block *block)
{
    struct pollfd stream = {.fd = block->fd, .events = POLLOUT};

    for (size_t done = 0; done < block->length;) {
        ssize_t part = write(block->fd, block->bytes + done, block->length - done);

        if (part >= 0) {
            done += (size_t)part;
        } else if (errno == EAGAIN) {
            if (TEMP_FAILURE_RETRY(poll(&stream, 1, -1)) < 0)
                return errno;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

static void write_batch(uv_work_t *work)
{
    console *out = work->data;

    for (console_block *block = out->writing; block; block = block->next)
        block->error = write_block(block);
}

static void release_batch(console *out)
{
    while (out->writing) {
        console_block *block = out->writing;

        if (out->errors[block->fd] == 0)
            out->errors[block->fd] = block->error;
        out->writing = block->next;
        out->queued_bytes -= sizeof *block;
        free(block);
    }
}

static void on_batch_written(uv_work_t *work, int status)
{
    console *out = work->data;

    (void)status;
    release_batch(out);
    out->on_written(out->user);
}

void console_flush(console *out)
{
    if (out->writing || !out->first)
        return;
    out->writing = out->first;
    out->first = NULL;
    out->last = NULL;
    if (uv_queue_work(out->loop, &out->work, write_batch, on_batch_written) != 0) {
        write_batch(&out->work);
        release_batch(out);
    }
}

int console_error(const console *out, int fd)
{
    return out->errors[fd];
}

bool console_is_full(const console *out)
{
    return out->queued_bytes >= FULL_BYTES;
}

bool console_is_idle(const console *out)
{
    return out->queued_bytes == 0;
}
