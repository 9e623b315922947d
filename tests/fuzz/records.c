/* A genuine session writes, and the network does with its records whatever the input says. The
 * reader must get exactly the whole records before the first byte that differs from those that were
 * written, and then EBADMSG or nothing.
 *
 * An input is a list of actions: a byte that chooses one, and then what that one takes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "parts.h"
#include "session.h"

enum {
    /* Amounts lie around the powers of two, up to that of a whole batch. */
    AMOUNT_BITS = 20,
    MAX_PARTS = 4,
    MAX_ACTIONS = 100,
    MAX_RECORDS = MAX_ACTIONS * SESSION_BATCH_RECORDS,
    /* An input ends once its amounts add up to this, which keeps a run short. */
    BUDGET_BYTES = 3 << 20,
    TEXT_BYTES = BUDGET_BYTES + (MAX_PARTS << AMOUNT_BITS),
    UNTOUCHED = 0xa5
};

/* What one session has written. Record i lies between the positions i and i + 1. */
typedef struct transcript {
    buffer wire;
    size_t count;
    size_t wire_positions[MAX_RECORDS + 1];
    size_t text_positions[MAX_RECORDS + 1];
} transcript;

typedef struct trial {
    reader in;
    size_t spent;
    session *sender;
    session *receiver;
    transcript genuine;
    /* What the receiver has written in the other direction. */
    transcript reverse;
    size_t released;
    buffer in_flight;
    buffer delivered;
    /* So many of the first bytes that were delivered are the genuine ones. */
    size_t intact;
    size_t text_read;
    bool has_failed;
} trial;

/* The text that both sessions write. No byte of it is UNTOUCHED. */
static const unsigned char *text_at(size_t position)
{
    static unsigned char text[TEXT_BYTES];
    static size_t made;

    for (; made < TEXT_BYTES; made++)
        text[made] = (unsigned char)(made * 0x9e3779b1U >> 17 & 0x7f);
    return text + position;
}

static size_t take_amount(trial *self)
{
    int power = 1 << take_byte(&self->in) % AMOUNT_BITS;
    int amount = power + (int8_t)take_byte(&self->in);

    return (size_t)MAX(amount, 0);
}

/* Each part is an allocation of its own, so that the sanitizer sees any overrun. */
static int take_parts(trial *self, struct iovec parts[MAX_PARTS])
{
    int count = (int)(take_byte(&self->in) % (MAX_PARTS + 1));

    for (int i = 0; i < count; i++) {
        size_t bytes = take_amount(self);

        parts[i] = (struct iovec){bytes > 0 ? malloc(bytes) : NULL, bytes};
        REQUIRE(bytes == 0 || parts[i].iov_base != NULL);
        self->spent += bytes;
    }
    return count;
}

static void free_parts(const struct iovec *parts, int count)
{
    for (int i = 0; i < count; i++)
        free(parts[i].iov_base);
}

/* Adds the bytes that have yet to be sent, from position `from` to position `to`. */
static void copy_unsent(const send_buffer *out, size_t from, size_t to, buffer *into)
{
    static struct iovec parts[MAX_RECORDS];
    int count = send_buffer_peek(out, parts, MAX_RECORDS);
    size_t position = out->sent;

    for (int i = 0; i < count; position += parts[i++].iov_len) {
        size_t begin = MAX(from, position);
        size_t end = MIN(to, position + parts[i].iov_len);

        if (begin < end)
            put_bytes(into, (blob){(char *)parts[i].iov_base + (begin - position), end - begin});
    }
    REQUIRE(position == out->end);
}

static void write_to(trial *self, session *writer, transcript *log)
{
    struct iovec parts[MAX_PARTS];
    int count = take_parts(self, parts);
    size_t most = take_byte(&self->in) % 2 ? take_amount(self) : SIZE_MAX;
    size_t left = MIN(parts_length(parts, count), most);
    const send_buffer *out = session_outgoing(writer);

    left = MIN(left, (size_t)SESSION_BATCH_RECORDS * RECORD_PAYLOAD_BYTES);
    (void)parts_copy_in(&(parts_cursor){parts, count, 0}, text_at(log->text_positions[log->count]),
                        SIZE_MAX);
    REQUIRE(session_write(writer, parts, count, most) == (ssize_t)left);
    free_parts(parts, count);
    for (; left > 0; log->count++) {
        size_t length = MIN(left, RECORD_PAYLOAD_BYTES);

        log->text_positions[log->count + 1] = log->text_positions[log->count] + length;
        log->wire_positions[log->count + 1] =
            log->wire_positions[log->count] + sizeof(record_header) + length;
        left -= length;
    }
    REQUIRE(out->end == log->wire_positions[log->count]);
    copy_unsent(out, log->wire.end, out->end, &log->wire);
}

/* The number of records that end at that position or before. */
static size_t count_whole(const transcript *log, size_t position)
{
    size_t count = 0;

    while (count < log->count && log->wire_positions[count + 1] <= position)
        count++;
    return count;
}

/* Takes an amount from the sender, or the rest of a record in place of none. Whatever is sent again
 * must be the same bytes, since it has the same nonce. */
static size_t send_some(trial *self)
{
    send_buffer *out = session_outgoing(self->sender);
    const transcript *log = &self->genuine;
    size_t amount = take_amount(self);
    size_t record_end = log->wire_positions[MIN(count_whole(log, out->sent) + 1, log->count)];
    size_t bytes = amount > 0 ? MIN(amount, out->end - out->sent) : record_end - out->sent;
    buffer *flight = &self->in_flight;

    copy_unsent(out, out->sent, out->sent + bytes, flight);
    REQUIRE(bytes == 0 ||
            memcmp(flight->data + flight->end - bytes, log->wire.data + out->sent, bytes) == 0);
    send_buffer_note_sent(out, bytes);
    self->spent += bytes;
    return bytes;
}

/* Returns the record that it has put in flight, or NULL. */
static unsigned char *inject(trial *self, const transcript *log)
{
    size_t number = take_byte(&self->in);

    if (log->count == 0)
        return NULL;

    const size_t *bounds = &log->wire_positions[number % log->count];
    size_t bytes = bounds[1] - bounds[0];
    put_bytes(&self->in_flight, (blob){log->wire.data + bounds[0], bytes});
    self->spent += bytes;
    return self->in_flight.data + self->in_flight.end - bytes;
}

/* With a header that looks right, which chance would hardly make. */
static void inject_resized(trial *self)
{
    unsigned char *record = inject(self, &self->genuine);
    uint32_t length = (uint32_t)take_amount(self);

    if (record != NULL)
        memcpy(record, (uint32_t[]){length, ~length}, 2 * sizeof length);
}

static void alter(trial *self)
{
    buffer *flight = &self->in_flight;
    size_t offset = take_amount(self);
    unsigned char bits = (unsigned char)take_byte(&self->in);

    if (buffer_length(flight) > 0)
        flight->data[flight->begin + offset % buffer_length(flight)] ^= bits;
}

static void release(trial *self)
{
    send_buffer *out = session_outgoing(self->sender);
    size_t position = self->released + take_amount(self);

    send_buffer_release(out, position);
    self->released = MAX(self->released, MIN(position, out->sent));
}

/* What was released may still be there, since blocks go whole. */
static void rewind_to(trial *self, size_t position)
{
    send_buffer *out = session_outgoing(self->sender);
    size_t sent = out->sent;

    if (send_buffer_rewind(out, position)) {
        REQUIRE(position <= sent && out->sent == position);
        self->released = MAX(self->released, position);
    } else {
        REQUIRE((position > sent || position < self->released) && out->sent == sent);
    }
}

static void deliver(trial *self)
{
    buffer *flight = &self->in_flight;
    size_t amount = take_amount(self);
    size_t wanted = take_amount(self);

    for (size_t left = MIN(amount, buffer_length(flight)); left > 0;) {
        struct iovec room = session_make_room(self->receiver, wanted);
        blob piece = {flight->data + flight->begin, MIN(left, room.iov_len)};

        REQUIRE(room.iov_base != NULL && room.iov_len > 0);
        memcpy(room.iov_base, piece.data, piece.length);
        session_note_received(self->receiver, piece.length);
        put_bytes(&self->delivered, piece);
        buffer_consume(flight, piece.length);
        left -= piece.length;
    }
    REQUIRE(session_received(self->receiver) == self->delivered.end);
}

static void find_intact(trial *self)
{
    const unsigned char *genuine = self->genuine.wire.data;
    const unsigned char *delivered = self->delivered.data;
    size_t end = MIN(self->genuine.wire.end, self->delivered.end);

    for (size_t step = RECORD_PAYLOAD_BYTES; step > 0; step /= 2) {
        while (self->intact + step <= end &&
               memcmp(genuine + self->intact, delivered + self->intact, step) == 0)
            self->intact += step;
    }
}

static bool is_untouched(const unsigned char *bytes, size_t count)
{
    return bytes[0] == UNTOUCHED && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void check_parts(trial *self, const struct iovec *parts, int count, size_t got)
{
    for (const struct iovec *part = parts; part < parts + count; part++) {
        size_t filled = MIN(got, part->iov_len);

        REQUIRE(filled == 0 || memcmp(part->iov_base, text_at(self->text_read), filled) == 0);
        REQUIRE(filled == part->iov_len ||
                is_untouched((unsigned char *)part->iov_base + filled, part->iov_len - filled));
        self->text_read += filled;
        got -= filled;
    }
}

/* Returns whether it got bytes. */
static bool read_into(trial *self, const struct iovec *parts, int count)
{
    const transcript *log = &self->genuine;
    size_t wanted = parts_length(parts, count);
    bool was_readable = session_is_readable(self->receiver);

    for (int i = 0; i < count; i++) {
        if (parts[i].iov_len > 0)
            memset(parts[i].iov_base, UNTOUCHED, parts[i].iov_len);
    }
    find_intact(self);

    size_t whole = count_whole(log, self->intact);
    size_t due = log->text_positions[whole] - self->text_read;
    ssize_t got = session_read(self->receiver, parts, count);
    if (got < 0) {
        REQUIRE(errno == EBADMSG && due == 0 && self->intact < self->delivered.end);
        self->has_failed = true;
    } else {
        REQUIRE((size_t)got == MIN(wanted, due) && !self->has_failed);
    }
    if (wanted > 0) {
        REQUIRE(was_readable == (got != 0));
        /* No header can keep it waiting for more than the longest record. */
        REQUIRE(got != 0 || self->delivered.end - log->wire_positions[whole] < RECORD_BYTES);
    }
    check_parts(self, parts, count, (size_t)MAX(got, 0));
    return got > 0;
}

static void read_some(trial *self)
{
    struct iovec parts[MAX_PARTS];
    int count = take_parts(self, parts);

    (void)read_into(self, parts, count);
    free_parts(parts, count);
}

typedef enum action {
    WRITE,
    WRITE_IN_REVERSE,
    SEND,
    LOSE,
    /* An earlier record is a replay, and a later one is out of order. */
    INJECT,
    INJECT_RESIZED,
    REFLECT,
    INSERT,
    ALTER,
    RELEASE,
    REWIND,
    RESET,
    DELIVER,
    READ,
    ACTION_COUNT
} action;

static void act(trial *self, action action)
{
    switch (action) {
    case WRITE:
        write_to(self, self->sender, &self->genuine);
        break;
    case WRITE_IN_REVERSE:
        write_to(self, self->receiver, &self->reverse);
        break;
    case SEND:
        (void)send_some(self);
        break;
    case LOSE: {
        size_t bytes = send_some(self);

        self->in_flight.end -= bytes;
        break;
    }
    case INJECT:
        (void)inject(self, &self->genuine);
        break;
    case INJECT_RESIZED:
        inject_resized(self);
        break;
    case REFLECT:
        (void)inject(self, &self->reverse);
        break;
    case INSERT:
        put_bytes(&self->in_flight, take_bytes(&self->in, take_byte(&self->in)));
        break;
    case ALTER:
        alter(self);
        break;
    case RELEASE:
        release(self);
        break;
    case REWIND:
        rewind_to(self, take_amount(self));
        break;
    case RESET:
        buffer_consume(&self->in_flight, buffer_length(&self->in_flight));
        rewind_to(self, session_received(self->receiver));
        break;
    case DELIVER:
        deliver(self);
        break;
    default:
        read_some(self);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const job_key forward = {{1, 2, 3}};
    static const job_key backward = {{4, 5, 6}};
    static unsigned char rest[RECORD_PAYLOAD_BYTES / 4];
    trial self = {.in = reader_of((blob){data, size}),
                  .sender = session_new(&(session_keys){forward, backward}),
                  .receiver = session_new(&(session_keys){backward, forward})};

    REQUIRE(self.sender != NULL && self.receiver != NULL);
    for (int i = 0; i < MAX_ACTIONS && reader_has_more(&self.in) && self.spent < BUDGET_BYTES; i++)
        act(&self, (action)(take_byte(&self.in) % ACTION_COUNT));
    while (read_into(&self, &(struct iovec){rest, sizeof rest}, 1)) {
    }
    session_free(self.sender);
    session_free(self.receiver);
    buffer_free(&self.genuine.wire);
    buffer_free(&self.reverse.wire);
    buffer_free(&self.in_flight);
    buffer_free(&self.delivered);
    return 0;
}

/* Amounts, as take_amount() reads them. */
#define BYTES(count) 0, ((count)-1)
#define POWER(bits) (bits), 0
#define RECORD 0, UINT8_MAX
#define ALL (AMOUNT_BITS - 1), INT8_MAX

#define THREE_RECORDS(write)                                                                       \
    write, 1, BYTES(20), 0, write, 3, BYTES(7), BYTES(1), BYTES(12), 0, write, 1, POWER(9), 0
#define ARRIVE DELIVER, ALL, POWER(12), READ, 2, BYTES(9), POWER(10)
#define SEED(...)                                                                                  \
    save_seed((blob){(const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})})

void make_seeds(void)
{
    SEED(THREE_RECORDS(WRITE), SEND, ALL, DELIVER, BYTES(70), BYTES(1), READ, 1, BYTES(5), ARRIVE);
    SEED(THREE_RECORDS(WRITE), SEND, ALL, ALTER, POWER(8), 1, ARRIVE);
    SEED(THREE_RECORDS(WRITE), SEND, RECORD, LOSE, BYTES(3), SEND, ALL, ARRIVE);
    SEED(THREE_RECORDS(WRITE), SEND, RECORD, INJECT, 0, SEND, ALL, ARRIVE);
    SEED(THREE_RECORDS(WRITE), INJECT, 1, INJECT, 0, INJECT, 2, ARRIVE);
    SEED(THREE_RECORDS(WRITE), INJECT_RESIZED, 0, BYTES(19), INSERT, 2, 0, 0, ARRIVE);
    SEED(THREE_RECORDS(WRITE), THREE_RECORDS(WRITE_IN_REVERSE), SEND, RECORD, REFLECT, 1, ARRIVE);
    SEED(THREE_RECORDS(WRITE), SEND, ALL, DELIVER, BYTES(100), BYTES(1), RELEASE, BYTES(90), RESET,
         SEND, ALL, ARRIVE, REWIND, POWER(8), SEND, ALL, ARRIVE);
    SEED(WRITE, 2, POWER(16), BYTES(3), 0, SEND, ALL, DELIVER, POWER(16), POWER(16), RESET, SEND,
         ALL, ARRIVE, RELEASE, ALL, REWIND, BYTES(1));
    SEED(WRITE, 1, ALL, 0, THREE_RECORDS(WRITE), SEND, ALL, SEND, ALL, DELIVER, ALL, ALL, ARRIVE);
}
