#include "line_buffer.h"

#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "macros.h"

enum {
    LONGEST_HELD_LINE = 1 << 20
};

void tail_add(tail *self, const char *bytes, size_t length)
{
    size_t room = sizeof self->string - 1;
    size_t added = MIN(length, room);
    size_t had = strlen(self->string);
    size_t kept = MIN(had, room - added);

    memmove(self->string, self->string + had - kept, kept);
    memcpy(self->string + kept, bytes + length - added, added);
    self->string[kept + added] = '\0';
}

static void emit(line_buffer *stream, const char *bytes, size_t length)
{
    console_write(stream->out, &stream->source, stream->held, stream->held_length);
    console_write(stream->out, &stream->source, bytes, length);
    free(stream->held);
    stream->held = NULL;
    stream->held_length = 0;
}

static bool hold(line_buffer *stream, const char *bytes, size_t length)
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
static void add_bytes(line_buffer *stream, const char *bytes, size_t length)
{
    const char *last_feed = memrchr(bytes, '\n', length);
    size_t whole = last_feed ? (size_t)(last_feed + 1 - bytes) : 0;

    tail_add(&stream->tail, bytes, length);
    if (whole > 0) {
        emit(stream, bytes, whole);
        stream->is_streaming = false;
    }
    bytes += whole;
    length -= whole;
    if (length == 0)
        return;
    if (stream->is_streaming || memchr(bytes, '\r', length) || !hold(stream, bytes, length)) {
        emit(stream, bytes, length);
        stream->is_streaming = true;
    }
}

void line_buffer_add(line_buffer *stream, const char *bytes, size_t length)
{
    if (length > 0) {
        add_bytes(stream, bytes, length);
    } else if (stream->ended_at == 0) {
        stream->ended_at = clock_now();
        emit(stream, NULL, 0);
        console_end_line(stream->out, &stream->source);
    }
}

double line_buffer_ended_at(const line_buffer *stream)
{
    return stream->ended_at;
}

const char *line_buffer_tail(const line_buffer *stream)
{
    return stream->tail.string;
}
