/* The one framing of everything that ranks tell each other, apart from tensors.
 *
 * A message is a type byte, a 24-bit length and a body of numbers and blobs. A number has seven
 * bits in each byte, lowest first, and a blob is a number and then that many bytes. Zero bytes
 * between messages are padding. */
#ifndef SUPPORT_WIRE_H
#define SUPPORT_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Bytes that are added at `end` and consumed from `begin`. All zeros is empty. */
typedef struct buffer {
    unsigned char *data;
    size_t begin;
    size_t end;
    size_t capacity;
    /* The bytes consumed so far. */
    size_t consumed;
    /* Something could not be added. Writers carry on, and the owner checks once. */
    bool failed;
} buffer;

typedef struct blob {
    const void *data;
    size_t length;
} blob;

enum {
    MORE_FOLLOWS = 0x80
};

bool buffer_grow(buffer *self, size_t bytes);

/* Makes room for `bytes` more after `end`. Pointers into the buffer are invalid afterwards. */
static inline bool buffer_reserve(buffer *self, size_t bytes)
{
    return self->capacity - self->end >= bytes || buffer_grow(self, bytes);
}

void buffer_consume(buffer *self, size_t bytes);
void buffer_free(buffer *self);

static inline size_t buffer_length(const buffer *self)
{
    return self->end - self->begin;
}

void put_long_number(buffer *out, uint64_t number);

static inline void put_number(buffer *out, uint64_t number)
{
    if (number < MORE_FOLLOWS && out->end < out->capacity)
        out->data[out->end++] = (unsigned char)number;
    else
        put_long_number(out, number);
}

void put_bytes(buffer *out, blob bytes);
void put_blob(buffer *out, blob bytes);

/* Pads until the bytes ever put are a multiple of `alignment`. */
void put_padding(buffer *out, size_t alignment);

/* Pass what begin_message() returned to end_message(), once the body has been put. */
size_t begin_message(buffer *out, int type);
void end_message(buffer *out, size_t mark);

/* Reads a body. After anything malformed `bad` is set, and every value is 0 or empty. */
typedef struct reader {
    const unsigned char *at;
    const unsigned char *end;
    bool bad;
} reader;

reader reader_of(blob bytes);
uint64_t get_long_number(reader *in, uint64_t max);
blob get_blob(reader *in, size_t max_length);

static inline bool reader_has_more(const reader *in)
{
    return !in->bad && in->at < in->end;
}

static inline uint64_t get_number(reader *in, uint64_t max)
{
    if (reader_has_more(in) && *in->at < MORE_FOLLOWS && *in->at <= max)
        return *in->at++;
    return get_long_number(in, max);
}

/* Consumes whatever is left. */
static inline blob get_rest(reader *in)
{
    blob rest = {in->at, in->bad ? 0 : (size_t)(in->end - in->at)};

    in->at = in->end;
    return rest;
}

/* Whether all of it was read, and was well formed. */
static inline bool reader_is_at_end(const reader *in)
{
    return !in->bad && in->at == in->end;
}

/* Consumes the next message, if all of it is there. The body lives until the buffer is added to. */
bool next_message(buffer *in, int *type, reader *body);

/* Puts a whole message whose body is at hand. */
static inline void put_message(buffer *out, int type, blob body)
{
    size_t mark = begin_message(out, type);

    put_bytes(out, body);
    end_message(out, mark);
}

#endif
