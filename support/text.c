#include "text.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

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

static bool continues_character(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

static void mark_cut(text *out)
{
    size_t cut = out->capacity - sizeof ellipsis;

    while (cut > 0 && continues_character(out->data[cut]))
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

void text_add_escaped(text *out, const char *begin, const char *end)
{
    for (const char *at = begin; at < end; at++) {
        unsigned char byte = (unsigned char)*at;

        if (byte == '"' || byte == '\\')
            text_add(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7f)
            text_add(out, "\\x%02x", byte);
        else if (byte == 0xc2 && at + 1 < end && ((unsigned char)at[1] & 0xe0) == 0x80)
            text_add(out, "\\u%04x", (unsigned char)*++at); /* A control character too. */
        else
            text_add(out, "%c", byte);
    }
}

void text_add_quoted(text *out, const char *string)
{
    const char *end = string + strlen(string);

    text_add(out, "\"");
    if (end - string > 2 * (ptrdiff_t)QUOTED_END_BYTES) {
        const char *head_end = string + QUOTED_END_BYTES;
        const char *tail = end - QUOTED_END_BYTES;

        while (head_end > string && continues_character(*head_end))
            head_end--;
        while (continues_character(*tail))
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
