#include "text.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "utf8.h"

/* Generated tensor names differ at their ends, so both ends of a long string are kept. */
enum {
    QUOTED_END_BYTES = 120
};

static const char ellipsis[] = "...";

text text_in(char *buffer, size_t capacity)
{
    buffer[0] = '\0';
    return (text){.data = buffer, .capacity = capacity};
}

static void mark_cut(text *out)
{
    size_t cut = out->capacity - sizeof ellipsis;

    while (cut > 0 && utf8_is_continuation(out->data[cut]))
        cut--;
    memcpy(out->data + cut, ellipsis, sizeof ellipsis);
    out->length = out->capacity;
}

void text_add_list(text *out, const char *format, va_list arguments)
{
    size_t room = out->capacity - out->length;
    if (room == 0)
        return;

    int wanted = vsnprintf(out->data + out->length, room, format, arguments);
    if (wanted >= 0 && (size_t)wanted < room)
        out->length += (size_t)wanted;
    else
        mark_cut(out);
}

void text_add(text *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    text_add_list(out, format, arguments);
    va_end(arguments);
}

void text_add_errno(text *out, int code)
{
    char buffer[128];

    text_add(out, ": %s", strerror_r(code, buffer, sizeof buffer));
    if (code == EMFILE)
        text_add(out, " (raise `ulimit -n`)");
}

/* The character at `at` if it is one beyond ASCII that controls a terminal, breaks a line or turns
 * the text round, and otherwise 0. */
static unsigned control_character(const unsigned char *at, ptrdiff_t room)
{
    if (room >= 2 && at[0] == 0xc2 && (at[1] & 0xe0) == 0x80)
        return at[1];
    if (room < 3 || at[0] != 0xe2 || (at[1] & 0xfe) != 0x80 || !utf8_is_continuation((char)at[2]))
        return 0;

    unsigned code = 0x2000U | (at[1] & 1U) << 6 | (at[2] & 0x3fU);
    return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069) ? code : 0;
}

void text_add_escaped(text *out, const char *begin, const char *end)
{
    for (const char *at = begin; at < end; at++) {
        unsigned char byte = (unsigned char)*at;
        unsigned control = control_character((const unsigned char *)at, end - at);
        int length = (int)utf8_sequence_length(at, (size_t)(end - at));

        if (byte == '"' || byte == '\\') {
            text_add(out, "\\%c", byte);
        } else if (byte < ' ' || byte == 0x7f || length == 0) {
            text_add(out, "\\x%02x", byte);
        } else if (control != 0) {
            text_add(out, "\\u%04x", control);
        } else {
            text_add(out, "%.*s", length, at);
        }
        at += length > 1 ? length - 1 : 0;
    }
}

void text_add_quoted(text *out, const char *string)
{
    const char *end = string + strlen(string);

    text_add(out, "\"");
    if (end - string > 2 * (ptrdiff_t)QUOTED_END_BYTES) {
        const char *head_end = string + QUOTED_END_BYTES;
        const char *tail = end - QUOTED_END_BYTES;

        while (head_end > string && utf8_is_continuation(*head_end))
            head_end--;
        while (utf8_is_continuation(*tail))
            tail++;
        text_add_escaped(out, string, head_end);
        text_add(out, "%s", ellipsis);
        string = tail;
    }
    text_add_escaped(out, string, end);
    text_add(out, "\"");
}

quoted quote(const char *string)
{
    quoted result;
    text out = TEXT_IN(result.string);

    text_add_quoted(&out, string);
    return result;
}
