#include "post.h"

#include <stdlib.h>

#include "clock.h"
#include "descriptor.h"
#include "macros.h"

enum {
    LETTER_MESSAGE = 1,
    MAX_UNSENT_BYTES = 1 << 20,
    READ_BYTES = 16 << 10,
    /* Callers that have yet to prove themselves. One more pushes out the oldest. */
    MAX_STRANGERS = 256
};

/* TCP backs off for ever longer in a partition, and a fresh connection does not. */
static const double outgoing_seconds = 2;

typedef enum stage {
    DIALLING,
    SHAKING,
    OPEN,
    /* post_serve() has yet to say so. */
    REFUSED,
    OVER
} stage;

typedef struct delivery {
    int socket;
    stage stage;
    bool is_outgoing;
    endpoint door;
    double deadline;
    handshake handshake;
    buffer bytes;
} delivery;

static void discard(delivery *self)
{
    descriptor_close(&self->socket);
    buffer_free(&self->bytes);
    free(self);
}

void post_free(post *self)
{
    for (size_t i = 0; i < self->deliveries.count; i++)
        discard(self->deliveries.items[i]);
    free(self->deliveries.items);
    for (int i = 0; i < LISTENER_COUNT; i++)
        descriptor_close(&self->listeners[i]);
}

/* It takes the socket. NULL if memory ran out. */
static delivery *add(post *self, int socket, stage stage, double seconds)
{
    delivery *added = calloc(1, sizeof *added);

    if (added == NULL || !array_push(&self->deliveries, added)) {
        descriptor_close(&socket);
        free(added);
        return NULL;
    }
    *added = (delivery){socket, stage, .deadline = clock_now() + seconds};
    return added;
}

static stage after_failure(void)
{
    return errno == ECONNREFUSED ? REFUSED : OVER;
}

static delivery *way_to(post *self, const endpoint *door)
{
    for (size_t i = 0; i < self->deliveries.count; i++) {
        delivery *each = self->deliveries.items[i];

        if (each->is_outgoing && each->stage != OVER && endpoint_same_host(&each->door, door) &&
            endpoint_port(&each->door) == endpoint_port(door))
            return each;
    }

    int socket = endpoint_dial(door);
    delivery *added = add(self, socket, socket >= 0 ? DIALLING : after_failure(), outgoing_seconds);
    if (added != NULL) {
        added->is_outgoing = true;
        added->door = *door;
    }
    return added;
}

static void flush(delivery *self)
{
    buffer *out = &self->bytes;
    ssize_t sent = buffer_length(out) > 0 ? send(self->socket, out->data + out->begin,
                                                 buffer_length(out), MSG_NOSIGNAL)
                                          : 0;

    if (sent > 0)
        buffer_consume(out, (size_t)sent);
    else if (sent < 0 && !descriptor_would_block())
        self->stage = OVER;
}

void post_send(post *self, const endpoint *door, const letter *letter)
{
    delivery *way = way_to(self, door);

    if (way == NULL || buffer_length(&way->bytes) > MAX_UNSENT_BYTES)
        return;

    size_t mark = begin_message(&way->bytes, LETTER_MESSAGE);
    put_bytes(&way->bytes, (blob){letter, letter_bytes(letter)});
    end_message(&way->bytes, mark);
    if (way->bytes.failed)
        way->stage = OVER;
    else if (way->stage == OPEN)
        flush(way);
}

bool post_watch(const post *self, watch_list *out)
{
    bool has_room = true;

    for (int i = 0; i < LISTENER_COUNT; i++)
        has_room &= array_push(out, (struct pollfd){self->listeners[i], POLLIN, 0});
    for (size_t i = 0; i < self->deliveries.count; i++) {
        const delivery *each = self->deliveries.items[i];
        bool writes = each->stage == DIALLING ||
                      (each->stage == OPEN && each->is_outgoing && buffer_length(&each->bytes) > 0);

        has_room &=
            array_push(out, (struct pollfd){each->socket, POLLIN | (writes ? POLLOUT : 0), 0});
    }
    return has_room;
}

static void finish_dialling(post *self, delivery *way)
{
    if (poll(&(struct pollfd){way->socket, POLLOUT, 0}, 1, 0) <= 0)
        return;
    if (!endpoint_is_connected(way->socket))
        way->stage = after_failure();
    else if (handshake_begin(&way->handshake, way->socket, CALLER, &self->key, 0, (claims){0}))
        way->stage = SHAKING;
    else
        way->stage = OVER;
}

static void shake(post *self, delivery *way)
{
    handshake_result result = handshake_advance(&way->handshake, way->socket);

    if (result == HANDSHAKE_PENDING)
        return;
    way->stage = OVER;
    self->has_met_stranger |= way->is_outgoing && result == HANDSHAKE_OTHER_KEY;
    if (result != HANDSHAKE_PROVEN)
        return;
    if (way->is_outgoing || (way->handshake.heard.claims.detail == 0 &&
                             handshake_answer(&way->handshake, way->socket, (claims){0})))
        way->stage = OPEN;
    else if (self->recipient.on_visit(self->recipient.user, way->socket, &way->handshake))
        way->socket = -1;
}

static bool is_sound(const person *person)
{
    return person->door.length <= sizeof person->door.address;
}

static bool open_letter(letter *out, reader body)
{
    size_t length = (size_t)(body.end - body.at);

    if (length < offsetof(letter, enclosure.people) || length > sizeof *out)
        return false;
    memcpy(out, body.at, length);

    bool sound = out->kind >= 0 && out->kind < LETTER_LIMIT && out->enclosure.count >= 0 &&
                 letter_bytes(out) == length && is_sound(&out->from);
    for (int i = 0; sound && i < out->enclosure.count; i++)
        sound = is_sound(&out->enclosure.people[i]);
    return sound;
}

/* Nothing comes back on an outgoing one but its end. */
static void receive(post *self, delivery *way)
{
    buffer *in = &way->bytes;
    char unwanted;
    reader body;
    int type;
    ssize_t got = way->is_outgoing ? recv(way->socket, &unwanted, 1, 0)
                  : buffer_reserve(in, READ_BYTES)
                      ? recv(way->socket, in->data + in->end, in->capacity - in->end, 0)
                      : 0;

    if (got == 0 || (got < 0 && !descriptor_would_block()))
        way->stage = OVER;
    if (got <= 0 || way->is_outgoing)
        return;
    in->end += (size_t)got;
    while (next_message(in, &type, &body)) {
        if (open_letter(&self->opened, body))
            self->recipient.on_letter(self->recipient.user, &self->opened);
    }
}

static void drop_oldest_stranger(post *self)
{
    delivery *oldest = NULL;
    int count = 0;

    for (size_t i = 0; i < self->deliveries.count; i++) {
        delivery *each = self->deliveries.items[i];

        if (!each->is_outgoing && each->stage == SHAKING && count++ == 0)
            oldest = each;
    }
    if (oldest != NULL && count > MAX_STRANGERS)
        oldest->stage = OVER;
}

static void let_in(post *self, int listener)
{
    for (int left = MAX_STRANGERS; listener >= 0 && left > 0; left--) {
        int socket = endpoint_accept(listener);
        delivery *added = socket >= 0 ? add(self, socket, SHAKING, HANDSHAKE_SECONDS) : NULL;

        if (added == NULL)
            return;
        if (!handshake_begin(&added->handshake, socket, CALLEE, &self->key, 0, (claims){0}))
            added->stage = OVER;
        drop_oldest_stranger(self);
    }
}

static void advance(post *self, delivery *way)
{
    if (way->stage == DIALLING)
        finish_dialling(self, way);
    if (way->stage == SHAKING)
        shake(self, way);
    if (way->stage == OPEN)
        receive(self, way);
    if (way->stage == OPEN && way->is_outgoing)
        flush(way);
    if (way->stage == REFUSED) {
        way->stage = OVER;
        self->recipient.on_refusal(self->recipient.user, &way->door);
    }
}

/* The recipient may send, and so add to the list, at any point before the sweep. */
void post_serve(post *self)
{
    size_t kept = 0;

    for (int i = 0; i < LISTENER_COUNT; i++)
        let_in(self, self->listeners[i]);
    for (size_t i = 0; i < self->deliveries.count; i++)
        advance(self, self->deliveries.items[i]);

    double now = clock_now();
    for (size_t i = 0; i < self->deliveries.count; i++) {
        delivery *each = self->deliveries.items[i];

        if (each->stage == OVER || now > each->deadline)
            discard(each);
        else
            self->deliveries.items[kept++] = each;
    }
    self->deliveries.count = kept;
}
