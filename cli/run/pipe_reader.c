#include "pipe_reader.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 << 10 /* A pipe's usual capacity. */
};

/* Returns the bytes read. At the end of the pipe, it closes the reader. */
static size_t read_once(pipe_reader *self)
{
    char bytes[READ_BYTES];

    if (!self->is_open)
        return 0;

    ssize_t length = TEMP_FAILURE_RETRY(read(self->pipe, bytes, sizeof bytes));
    if (length > 0) {
        self->on_data(self, bytes, (size_t)length);
        return (size_t)length;
    }
    if (length == 0 || errno != EAGAIN)
        pipe_reader_close(self);
    return 0;
}

/* The second read finds an end that came with the data, so that ranks' ends keep their order. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    pipe_reader *self = poll->data;

    (void)events;
    if (status < 0)
        pipe_reader_close(self);
    else if (self->is_full && self->is_full(self))
        self->is_paused = uv_poll_stop(poll) == 0;
    else if (read_once(self) > 0)
        read_once(self);
}

static int watch(pipe_reader *self)
{
    return uv_poll_start(&self->poll, UV_READABLE, on_readable);
}

int pipe_reader_open(pipe_reader *self, uv_loop_t *loop, int pipe)
{
    int error = uv_poll_init(loop, &self->poll, pipe);

    if (error != 0) {
        close(pipe);
        return error;
    }
    self->pipe = pipe;
    self->is_open = true;
    self->is_in_loop = true;
    self->poll.data = self;
    return watch(self);
}

void pipe_reader_resume(pipe_reader *self)
{
    if (self->is_open && self->is_paused)
        self->is_paused = watch(self) != 0;
}

void pipe_reader_drain(pipe_reader *self)
{
    int waiting = 0;

    if (!self->is_open || ioctl(self->pipe, FIONREAD, &waiting) != 0)
        return;
    for (size_t done = 0, part = 1; part > 0 && done < (size_t)waiting; done += part)
        part = read_once(self);
}

static void on_closed(uv_handle_t *poll)
{
    ((pipe_reader *)poll->data)->is_in_loop = false;
}

void pipe_reader_close(pipe_reader *self)
{
    if (!self->is_open)
        return;
    self->is_open = false;
    uv_close((uv_handle_t *)&self->poll, on_closed);
    close(self->pipe);
    self->on_data(self, NULL, 0);
}

bool pipe_reader_is_open(const pipe_reader *self)
{
    return self->is_open;
}

bool pipe_reader_is_paused(const pipe_reader *self)
{
    return self->is_paused;
}

bool pipe_reader_is_in_loop(const pipe_reader *self)
{
    return self->is_in_loop;
}
