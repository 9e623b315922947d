/* Writes JSON a piece at a time. A library that builds each event as objects takes ten times as
 * long, and rank 0 has a whole job's events to write. */
#ifndef TRACE_JSON_H
#define TRACE_JSON_H

#include <string.h>

#include "wire.h"

static inline void json_put(buffer *out, const char *literal)
{
    size_t length = strlen(literal);

    if (buffer_reserve(out, length)) {
        memcpy(out->data + out->end, literal, length);
        out->end += length;
    }
}

void json_put_whole(buffer *out, uint64_t number);
void json_put_thousandths(buffer *out, uint64_t number);

/* Any bytes, in quotes. Those that are not UTF-8 become U+FFFD. */
void json_put_string(buffer *out, blob bytes);

#endif
