#include "wire.h"

#include <stdlib.h>
#include <string.h>

#include "array.h"

enum {
    HEADER_BYTES = 4,
    MAX_BODY_BYTES = (1 << 24) - 1,
    MAX_NUMBER_BYTES = 10
};

bool buffer_grow(buffer *self, size_t bytes)
{
    /* Moving no more than was consumed keeps the cost of a byte constant. */
    if (self->begin > 0 && self->begin >= buffer_length(self)) {
        memmove(self->data, self->data + self->begin, buffer_length(self));
        self->end -= self->begin;
        self->begin = 0;
    }
    if (self->capacity - self->end >= bytes ||
        array_grow(&self->data, &self->capacity, self->end + bytes, 1))
        return true;
    self->failed = true;
    return false;
}

void buffer_consume(buffer *self, size_t bytes)
{
    self->consumed += bytes;
    self->begin += bytes;
    if (self->begin == self->end)
        self->begin = self->end = 0;
}

void buffer_free(buffer *self)
{
    free(self->data);
}

void put_long_number(buffer *out, uint64_t number)
{
    if (!buffer_reserve(out, MAX_NUMBER_BYTES))
        return;
    for (; number >= MORE_FOLLOWS; number >>= 7)
        out->data[out->end++] = (unsigned char)(number | MORE_FOLLOWS);
    out->data[out->end++] = (unsigned char)number;
}

void put_bytes(buffer *out, blob bytes)
{
    if (bytes.length == 0 || !buffer_reserve(out, bytes.length))
        return;
    memcpy(out->data + out->end, bytes.data, bytes.length);
    out->end += bytes.length;
}

void put_blob(buffer *out, blob bytes)
{
    put_number(out, bytes.length);
    put_bytes(out, bytes);
}

void put_padding(buffer *out, size_t alignment)
{
    size_t bytes = (alignment - (out->consumed + buffer_length(out)) % alignment) % alignment;

    if (bytes == 0 || !buffer_reserve(out, bytes))
        return;
    memset(out->data + out->end, 0, bytes);
    out->end += bytes;
}

size_t begin_message(buffer *out, int type)
{
    size_t mark = buffer_length(out);

    if (buffer_reserve(out, HEADER_BYTES)) {
        out->data[out->end] = (unsigned char)type;
        out->end += HEADER_BYTES;
    }
    return mark;
}

void end_message(buffer *out, size_t mark)
{
    size_t length = buffer_length(out) - mark - HEADER_BYTES;

    out->failed |= length > MAX_BODY_BYTES;
    for (int i = 1; i < HEADER_BYTES && !out->failed; i++, length >>= 8)
        out->data[out->begin + mark + (size_t)i] = (unsigned char)length;
}

reader reader_of(blob bytes)
{
    const unsigned char *data = bytes.data;

    return (reader){data, data + bytes.length, false};
}

uint64_t get_long_number(reader *in, uint64_t max)
{
    uint64_t number = 0;

    for (int shift = 0; shift < 64 && reader_has_more(in); shift += 7) {
        unsigned byte = *in->at++;

        number |= (uint64_t)(byte & (MORE_FOLLOWS - 1)) << shift;
        if (number > max)
            break;
        if (byte < MORE_FOLLOWS)
            return number;
    }
    in->bad = true;
    return 0;
}

blob get_blob(reader *in, size_t max_length)
{
    size_t length = get_number(in, max_length);

    in->bad |= length > (size_t)(in->end - in->at);
    if (in->bad)
        return (blob){"", 0};
    in->at += length;
    return (blob){in->at - length, length};
}

bool next_message(buffer *in, int *type, reader *body)
{
    while (buffer_length(in) > 0 && in->data[in->begin] == 0)
        buffer_consume(in, 1);
    if (buffer_length(in) < HEADER_BYTES || in->failed)
        return false;

    const unsigned char *header = in->data + in->begin;
    size_t length = header[1] | (size_t)header[2] << 8 | (size_t)header[3] << 16;
    if (buffer_length(in) - HEADER_BYTES < length)
        return false;

    *type = header[0];
    *body = reader_of((blob){header + HEADER_BYTES, length});
    buffer_consume(in, HEADER_BYTES + length);
    return true;
}
