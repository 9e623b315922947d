#include "channel.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "descriptor.h"

enum {
    /* This is far more than Linux allows an argument or a variable. */
    LONGEST_BODY = 16 << 20
};

typedef struct header {
    int32_t kind;
    int32_t number;
    uint32_t length;
} header;

bool frame_read(const frame *self, void *out, size_t length)
{
    if (self->length == length)
        memcpy(out, self->body, length);
    return self->length == length;
}

/* Returns the bytes that it has used up. */
static size_t find_greeting(channel *self)
{
    char *end = self->received.items + self->received.count;
    char *greeting =
        memmem(self->received.items, self->received.count, AGENT_GREETING, strlen(AGENT_GREETING));
    char *line_end = greeting ? memchr(greeting, '\n', (size_t)(end - greeting)) : NULL;

    if (!line_end)
        return 0;
    *line_end = '\0';
    self->is_greeted = true;
    self->on_greeting(self, greeting + strlen(AGENT_GREETING));
    return (size_t)(line_end + 1 - self->received.items);
}

/* Returns the bytes that it has used up. A body is sent with the zero that follows it. */
static size_t read_frame(channel *self, const char *bytes, size_t length)
{
    header head;

    if (length < sizeof head)
        return 0;
    memcpy(&head, bytes, sizeof head);

    size_t whole = sizeof head + head.length + 1;
    self->is_corrupt = head.kind < 0 || head.kind > FRAME_DONE || head.length > LONGEST_BODY ||
                       (length >= whole && bytes[whole - 1] != '\0');
    if (self->is_corrupt)
        channel_close(self);
    if (length < whole || !pipe_reader_is_open(&self->in))
        return 0;
    self->on_frame(self,
                   &(frame){(frame_kind)head.kind, head.number, bytes + sizeof head, head.length});
    return whole;
}

static void on_data(pipe_reader *in, const char *bytes, size_t length)
{
    channel *self = in->user;

    if (length == 0 || self->received.count > 2 * (size_t)LONGEST_BODY ||
        !array_reserve(&self->received, self->received.count + length)) {
        channel_close(self);
        if (length == 0)
            self->on_end(self);
        return;
    }
    memcpy(self->received.items + self->received.count, bytes, length);
    self->received.count += length;
    self->silent_ticks = 0;

    size_t used = self->is_greeted ? 0 : find_greeting(self);
    for (size_t part = 1; self->is_greeted && part > 0; used += part)
        part = read_frame(self, self->received.items + used, self->received.count - used);
    self->received.count -= used;
    memmove(self->received.items, self->received.items + used, self->received.count);
}

static bool is_full(const pipe_reader *in)
{
    const channel *self = in->user;

    return self->is_full && self->is_full(self);
}

static void on_out_closed(uv_handle_t *poll)
{
    ((channel *)poll->data)->is_out_in_loop = false;
}

static void stop_writing(channel *self)
{
    self->unsent.count = 0;
    if (!self->can_write)
        return;
    self->can_write = false;
    uv_close((uv_handle_t *)&self->out, on_out_closed);
    descriptor_close(&self->out_pipe);
}

/* After a failure, what the other end has sent can still be read. */
static void on_writable(uv_poll_t *poll, int status, int events)
{
    channel *self = poll->data;
    ssize_t sent = write(self->out_pipe, self->unsent.items, self->unsent.count);

    (void)events;
    if (status < 0 || (sent < 0 && !descriptor_would_block())) {
        stop_writing(self);
    } else if (sent >= 0) {
        self->unsent.count -= (size_t)sent;
        memmove(self->unsent.items, self->unsent.items + sent, self->unsent.count);
        if (self->unsent.count == 0)
            (void)uv_poll_stop(poll);
    }
}

int channel_open(channel *self, uv_loop_t *loop, int in, int out)
{
    int error = uv_poll_init(loop, &self->out, out);

    if (error != 0) {
        close(in);
        close(out);
        return error;
    }
    self->out.data = self;
    self->out_pipe = out;
    self->can_write = true;
    self->is_out_in_loop = true;
    self->is_greeted = !self->on_greeting;
    self->in = (pipe_reader){on_data, is_full, .user = self};
    return pipe_reader_open(&self->in, loop, in);
}

void channel_send(channel *self, frame_kind kind, int number, const void *body, size_t length)
{
    header head = {(int32_t)kind, number, (uint32_t)length};
    size_t start = self->unsent.count;
    size_t end = start + sizeof head + length + 1;

    if (!self->can_write)
        return;
    if (!array_reserve(&self->unsent, end) ||
        (start == 0 && uv_poll_start(&self->out, UV_WRITABLE, on_writable) != 0)) {
        stop_writing(self);
        return;
    }
    memcpy(self->unsent.items + start, &head, sizeof head);
    if (length > 0)
        memcpy(self->unsent.items + start + sizeof head, body, length);
    self->unsent.items[end - 1] = '\0';
    self->unsent.count = end;
}

void channel_send_text(channel *self, frame_kind kind, int number, const char *string)
{
    channel_send(self, kind, number, string, strlen(string));
}

/* Ticks are counted, and not time, so that a job which was frozen as a whole carries on. */
bool channel_tick(channel *self, int timeout_ticks)
{
    if (self->unsent.count == 0)
        channel_send(self, FRAME_HEARTBEAT, 0, NULL, 0);
    if (!pipe_reader_is_paused(&self->in))
        self->silent_ticks++;
    return self->silent_ticks <= timeout_ticks;
}

pipe_reader *channel_reader(channel *self)
{
    return &self->in;
}

size_t channel_unsent_bytes(const channel *self)
{
    return self->unsent.count;
}

bool channel_has_received(const channel *self)
{
    return self->received.items != NULL;
}

bool channel_is_corrupt(const channel *self)
{
    return self->is_corrupt;
}

const char *channel_preamble(const channel *self, size_t *length)
{
    *length = self->is_greeted ? 0 : self->received.count;
    return self->received.items;
}

void channel_close(channel *self)
{
    stop_writing(self);
    pipe_reader_close(&self->in);
}

bool channel_is_in_loop(const channel *self)
{
    return pipe_reader_is_in_loop(&self->in) || self->is_out_in_loop;
}

void channel_free(channel *self)
{
    free(self->received.items);
    free(self->unsent.items);
}
