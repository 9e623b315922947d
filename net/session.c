#include "session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "parts.h"
#include "wire.h"

enum {
    /* GCM's margin shrinks with the data under one key, so a key serves at most 64 GiB. */
    RECORDS_PER_KEY = 1 << 20,
    /* A connection that carries only short messages never needs more. */
    LEAST_ROOM = 4096
};

typedef struct direction {
    cipher *cipher;
    job_key key;
    uint64_t next_number;
} direction;

struct session {
    cipher_pool *pool;
    direction sending;
    direction receiving;
    send_buffer outgoing;

    buffer incoming;
    uint64_t received;
    /* The bytes at the front of `incoming` that have been opened, with their headers. */
    size_t opened;
    /* What is left of the first of those records, which has lost its header. */
    size_t payload_left;
    bool is_corrupt;
};

session *session_new(const session_keys *keys)
{
    session *self = calloc(1, sizeof *self);

    if (self == NULL || keys == NULL)
        return self;
    self->sending = (direction){cipher_new(), keys->sending, 0};
    self->receiving = (direction){cipher_new(), keys->receiving, 0};
    if (self->sending.cipher != NULL && self->receiving.cipher != NULL)
        return self;
    session_free(self);
    errno = ENOMEM;
    return NULL;
}

void session_free(session *self)
{
    if (self == NULL)
        return;
    cipher_free(self->sending.cipher);
    cipher_free(self->receiving.cipher);
    send_buffer_free(&self->outgoing);
    buffer_free(&self->incoming);
    explicit_bzero(self, sizeof *self);
    free(self);
}

void session_use_pool(session *self, cipher_pool *pool)
{
    self->pool = pool;
}

bool session_is_sealed(const session *self)
{
    return self->sending.cipher != NULL;
}

static record_task next_task(direction *way, unsigned char *record, size_t length)
{
    record_task task = {way->key, way->next_number++, record, .length = length};

    if (way->next_number % RECORDS_PER_KEY == 0)
        way->key = key_derive(&way->key, sizeof way->key, "next", strlen("next"));
    return task;
}

void session_prepare(session *self)
{
    const direction *out = &self->sending;
    const direction *in = &self->receiving;

    cipher_prepare(out->cipher, &out->key, out->next_number, true);
    cipher_prepare(in->cipher, &in->key, in->next_number, false);
}

/* Sending */

send_buffer *session_outgoing(session *self)
{
    return &self->outgoing;
}

static bool append_clear(session *self, const struct iovec *parts, int count, size_t bytes)
{
    parts_cursor from = {parts, count, 0};

    for (size_t done = 0; done < bytes; done += RECORD_PAYLOAD_BYTES) {
        size_t length = MIN(bytes - done, RECORD_PAYLOAD_BYTES);
        unsigned char *room = send_buffer_append(&self->outgoing, length);

        if (room == NULL)
            return false;
        (void)parts_copy_out(&from, room, length);
    }
    return true;
}

/* The memory comes first, since a record that was added cannot be taken back. */
static bool append_sealed(session *self, const struct iovec *parts, size_t bytes)
{
    record_task tasks[SESSION_BATCH_RECORDS];
    int count = 0;
    bool is_sound = true;

    for (size_t done = 0; done < bytes && is_sound; done += RECORD_PAYLOAD_BYTES) {
        size_t length = MIN(bytes - done, RECORD_PAYLOAD_BYTES);
        unsigned char *room = send_buffer_append(&self->outgoing, sizeof(record_header) + length);

        is_sound = room != NULL;
        tasks[count] = next_task(&self->sending, room, length);
        tasks[count].parts = parts;
        tasks[count].offset = done;
        count += is_sound;
    }
    cipher_pool_run(self->pool, self->sending.cipher, tasks, count);
    for (int i = 0; i < count; i++) {
        if (!tasks[i].has_succeeded)
            memset(tasks[i].record, 0, sizeof(record_header) + tasks[i].length);
        is_sound &= tasks[i].has_succeeded;
    }
    return is_sound;
}

ssize_t session_write(session *self, const struct iovec *parts, int count, size_t most)
{
    size_t bytes = MIN(parts_length(parts, count), most);

    if (session_is_sealed(self))
        bytes = MIN(bytes, (size_t)SESSION_BATCH_RECORDS * RECORD_PAYLOAD_BYTES);
    if (session_is_sealed(self) ? append_sealed(self, parts, bytes)
                                : append_clear(self, parts, count, bytes))
        return (ssize_t)bytes;
    errno = ENOMEM;
    return -1;
}

/* Receiving */

/* The bytes of the record at `offset`, or of its header while that is not all there, or else 0 if
 * it is no record. */
static size_t size_at(const session *self, size_t offset)
{
    const buffer *in = &self->incoming;

    if (buffer_length(in) - offset < sizeof(record_header))
        return sizeof(record_header);

    size_t length = record_read_length(in->data + in->begin + offset);
    return length > 0 ? sizeof(record_header) + length : 0;
}

struct iovec session_make_room(session *self, size_t wanted)
{
    buffer *in = &self->incoming;
    size_t records = MIN(DIVIDE_UP(wanted, RECORD_PAYLOAD_BYTES), SESSION_BATCH_RECORDS);
    size_t bytes = MIN(wanted + records * sizeof(record_header), records * RECORD_BYTES);

    if (!buffer_reserve(in, MAX(bytes, LEAST_ROOM))) {
        errno = ENOMEM;
        return (struct iovec){0};
    }
    return (struct iovec){in->data + in->end,
                          MIN(in->capacity - in->end, MAX(bytes, RECORD_BYTES))};
}

void session_note_received(session *self, size_t bytes)
{
    self->incoming.end += bytes;
    self->received += bytes;
    if (!session_is_sealed(self))
        self->opened = self->payload_left = buffer_length(&self->incoming);
}

void session_note_bypassed(session *self, size_t bytes)
{
    self->received += bytes;
}

uint64_t session_received(const session *self)
{
    return self->received;
}

/* The records before one that is not genuine can still be read. */
static void open_whole_records(session *self)
{
    const buffer *in = &self->incoming;
    record_task tasks[SESSION_BATCH_RECORDS];
    int count = 0;
    size_t size;

    for (size_t offset = 0; count < SESSION_BATCH_RECORDS; offset += size) {
        size = size_at(self, offset);
        self->is_corrupt = size == 0;
        if (size == 0 || offset + size > buffer_length(in))
            break;
        tasks[count++] = next_task(&self->receiving, in->data + in->begin + offset,
                                   size - sizeof(record_header));
    }
    cipher_pool_run(self->pool, self->receiving.cipher, tasks, count);
    for (int i = 0; i < count; i++) {
        if (!tasks[i].has_succeeded) {
            self->is_corrupt = true;
            return;
        }
        self->opened += sizeof(record_header) + tasks[i].length;
    }
}

static void consume(session *self, size_t bytes)
{
    buffer_consume(&self->incoming, bytes);
    self->opened -= bytes;
}

/* False if there is none yet. */
static bool begin_payload(session *self)
{
    if (self->opened == 0 && !self->is_corrupt && buffer_length(&self->incoming) > 0)
        open_whole_records(self);
    if (self->opened == 0)
        return false;
    self->payload_left = size_at(self, 0) - sizeof(record_header);
    consume(self, sizeof(record_header));
    return true;
}

ssize_t session_read(session *self, const struct iovec *parts, int count)
{
    const buffer *in = &self->incoming;
    parts_cursor to = {parts, count, 0};
    size_t total = 0;

    while (to.count > 0 && (self->payload_left > 0 || begin_payload(self))) {
        size_t copied = parts_copy_in(&to, in->data + in->begin, self->payload_left);

        consume(self, copied);
        self->payload_left -= copied;
        total += copied;
    }
    if (total > 0 || self->opened > 0 || !self->is_corrupt)
        return (ssize_t)total;
    errno = EBADMSG;
    return -1;
}

bool session_is_readable(const session *self)
{
    return self->opened > 0 || self->is_corrupt ||
           size_at(self, 0) <= buffer_length(&self->incoming);
}

bool session_has_unread(const session *self)
{
    return buffer_length(&self->incoming) > 0;
}
