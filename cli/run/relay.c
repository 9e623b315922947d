#include "relay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "clock.h"
#include "macros.h"

enum {
    READ_BYTES = 64 << 10, /* A pipe's usual capacity. */
    LONGEST_HELD_LINE = 1 << 20
};

static void remember_tail(relay *stream, const char *bytes, size_t length)
{
    size_t added = MIN(length, (size_t)RELAY_TAIL_BYTES);
    size_t had = strlen(stream->tail);
    size_t kept = MIN(had, RELAY_TAIL_BYTES - added);

    memmove(stream->tail, stream->tail + had - kept, kept);
    memcpy(stream->tail + kept, bytes + length - added, added);
    stream->tail[kept + added] = '\0';
}

static void pass_on(relay *stream, const char *bytes, size_t length)
{
    console_write(stream->out, &stream->voice, stream->held, stream->held_length);
    console_write(stream->out, &stream->voice, bytes, length);
    free(stream->held);
    stream->held = NULL;
    stream->held_length = 0;
}

static bool hold(relay *stream, const char *bytes, size_t length)
{
    size_t total = stream->held_length + length;
    char *held = total <= LONGEST_HELD_LINE ? realloc(stream->held, total) : NULL;

    if (!held)
        return false;
    memcpy(held + stream->held_length, bytes, length);
    stream->held = held;
    stream->held_length = total;
    return true;
}

/* An unfinished line waits for its end, unless it is too long to keep, or is a progress display,
 * which redraws itself after a carriage return and may not end for hours. */
static void take_in(relay *stream, const char *bytes, size_t length)
{
    const char *last_feed = memrchr(bytes, '\n', length);
    size_t whole = last_feed ? (size_t)(last_feed + 1 - bytes) : 0;

    remember_tail(stream, bytes, length);
    if (whole > 0) {
        pass_on(stream, bytes, whole);
        stream->is_streaming = false;
    }
    bytes += whole;
    length -= whole;
    if (length == 0)
        return;
    if (stream->is_streaming || memchr(bytes, '\r', length) || !hold(stream, bytes, length)) {
        pass_on(stream, bytes, length);
        stream->is_streaming = true;
    }
}

/* Returns the bytes read. At the end of the pipe, it closes the relay. */
static size_t read_once(relay *stream)
{
    char bytes[READ_BYTES];
    ssize_t length = TEMP_FAILURE_RETRY(read(stream->pipe, bytes, sizeof bytes));

    if (length > 0) {
        take_in(stream, bytes, (size_t)length);
        return (size_t)length;
    }
    if (length == 0 || errno != EAGAIN) {
        stream->ended_at = clock_now();
        relay_close(stream);
    }
    return 0;
}

/* The second read finds an end that came with the data, so that ranks' ends keep their order. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    relay *stream = poll->data;

    (void)events;
    if (status < 0)
        relay_close(stream);
    else if (console_is_full(stream->out))
        stream->is_paused = uv_poll_stop(poll) == 0;
    else if (read_once(stream) > 0)
        read_once(stream);
}

static int watch(relay *stream)
{
    return uv_poll_start(&stream->poll, UV_READABLE, on_readable);
}

int relay_open(relay *stream, int pipe, console *out, speaker voice)
{
    int error = uv_poll_init(out->loop, &stream->poll, pipe);

    if (error != 0) {
        close(pipe);
        return error;
    }
    stream->voice = voice;
    stream->out = out;
    stream->pipe = pipe;
    stream->poll.data = stream;
    return watch(stream);
}

void relay_resume(relay *stream)
{
    if (stream->out && stream->is_paused)
        stream->is_paused = watch(stream) != 0;
}

void relay_drain(relay *stream)
{
    int waiting = 0;

    if (!stream->out || ioctl(stream->pipe, FIONREAD, &waiting) != 0)
        return;
    for (size_t done = 0, part = 1; part > 0 && done < (size_t)waiting; done += part)
        part = read_once(stream);
}

void relay_close(relay *stream)
{
    if (!stream->out)
        return;
    pass_on(stream, NULL, 0);
    console_end_line(stream->out, &stream->voice);
    uv_close((uv_handle_t *)&stream->poll, NULL);
    close(stream->pipe);
    stream->out = NULL;
}
