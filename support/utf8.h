/* UTF-8 as the Unicode standard defines it: overlong forms, surrogates and code points beyond
 * U+10FFFF are ill-formed. Names and environment variables may hold any bytes, but JSON may not. */
#ifndef SUPPORT_UTF8_H
#define SUPPORT_UTF8_H

#include <stdbool.h>
#include <stddef.h>

/* Whether the byte can only stand inside a sequence, so that text must not be cut before it. */
static inline bool utf8_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* Returns the length, 1 to 4, of the well-formed sequence that starts the `length` bytes, or 0 if
 * they do not start with one. A zero byte is a sequence like any other. */
size_t utf8_sequence_length(const void *bytes, size_t length);

/* As strnlen(), but it leaves out a character that does not fit whole. */
size_t utf8_length_within(const char *string, size_t most);

bool utf8_is_valid(const void *bytes, size_t length);

/* Returns a copy of `string` with U+FFFD in place of each byte that is not part of a well-formed
 * sequence, or NULL if memory ran out. The caller frees it. */
char *utf8_sanitize(const char *string);

#endif
