/* Builds a message in a fixed buffer. What does not fit is cut between two characters, and the cut
 * is marked "...". */
#ifndef SUPPORT_TEXT_H
#define SUPPORT_TEXT_H

#include <stdarg.h>
#include <stddef.h>

#include "fault.h"

typedef struct text {
    char *data;
    size_t capacity;
    size_t length;
} text;

text text_in(char *buffer, size_t capacity);
#define TEXT_IN(array) text_in(array, sizeof(array))

PRINTF_LIKE(2) void text_add(text *out, const char *format, ...);
__attribute__((format(printf, 2, 0))) void text_add_list(text *out, const char *format,
                                                         va_list arguments);

/* Adds ": " and the meaning of an errno value. */
void text_add_errno(text *out, int code);

/* Adds those bytes so that they stay on one line, and are valid UTF-8 whatever they were. */
void text_add_escaped(text *out, const char *begin, const char *end);

/* Adds a user's string in double quotes. Control characters are escaped, so that it cannot forge
 * a log line or steer a terminal, and the middle of a very long one is left out. */
void text_add_quoted(text *out, const char *string);

/* The same, as a value for a "%s": fail(..., "%s is unknown", quote(name).string). */
typedef struct quoted {
    char string[320];
} quoted;

quoted quote(const char *string);

#endif
