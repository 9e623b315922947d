#include "json.h"

#include "utf8.h"

enum {
    LONGEST_NUMBER = 24,
    LONGEST_ESCAPE = 6
};

static void put_decimal(buffer *out, uint64_t number, int places)
{
    char digits[LONGEST_NUMBER];
    char *first = digits + sizeof digits;

    for (int place = 0; number > 0 || place <= places; place++, number /= 10) {
        if (place == places && places > 0)
            *--first = '.';
        *--first = (char)('0' + number % 10);
    }
    put_bytes(out, (blob){first, (size_t)(digits + sizeof digits - first)});
}

void json_put_whole(buffer *out, uint64_t number)
{
    put_decimal(out, number, 0);
}

void json_put_thousandths(buffer *out, uint64_t number)
{
    put_decimal(out, number, 3);
}

static unsigned char *escape(unsigned char *to, unsigned code)
{
    *to++ = '\\';
    *to++ = 'u';
    for (int shift = 12; shift >= 0; shift -= 4)
        *to++ = (unsigned char)"0123456789abcdef"[code >> shift & 15];
    return to;
}

void json_put_string(buffer *out, blob bytes)
{
    const unsigned char *at = bytes.data;
    const unsigned char *end = at + bytes.length;

    if (!buffer_reserve(out, LONGEST_ESCAPE * bytes.length + 2))
        return;

    unsigned char *to = out->data + out->end;
    *to++ = '"';
    while (at < end) {
        size_t length = *at < 0x80 ? 1 : utf8_sequence_length(at, (size_t)(end - at));

        if (length == 0 || *at < ' ' || *at == '"' || *at == '\\') {
            to = escape(to, length == 0 ? 0xfffd : *at);
            at++;
            continue;
        }
        while (length-- > 0)
            *to++ = *at++;
    }
    *to++ = '"';
    out->end = (size_t)(to - out->data);
}
