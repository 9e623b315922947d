#include "format.h"

#include <string.h>

#include "macros.h"
#include "text.h"
#include "utf8.h"

/* Writes three digits, in the largest unit that leaves one before the point. */
static figure scaled(double value, const char *const *units, size_t count)
{
    figure result;
    text out = TEXT_IN(result.string);
    size_t unit = 0;

    for (; value >= 999.5 && unit + 1 < count; unit++)
        value /= 1000;
    text_add(&out, "%.*f %s",
             unit == 0 || value >= 99.95 ? 0
             : value >= 9.995            ? 1
                                         : 2,
             value, units[unit]);
    return result;
}

figure format_time(double microseconds)
{
    static const char *const units[] = {"us", "ms", "s"};

    return scaled(microseconds, units, COUNT_OF(units));
}

figure format_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};

    return scaled(bytes, units, COUNT_OF(units));
}

figure format_count(double count, const char *noun)
{
    figure result;
    text out = TEXT_IN(result.string);

    text_add(&out, "%.0f %s%s", count, noun, count > 0.5 && count < 1.5 ? "" : "s");
    return result;
}

double fraction(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

short_name shorten_name(const char *name, size_t length)
{
    static const char ellipsis[] = "...";
    short_name result = {""};

    if (length < sizeof result.string) {
        memcpy(result.string, name, length);
        return result;
    }

    size_t head = (sizeof result.string - sizeof ellipsis) / 2;
    size_t tail = length - head;
    while (head > 0 && utf8_is_continuation(name[head]))
        head--;
    while (tail < length && utf8_is_continuation(name[tail]))
        tail++;
    memcpy(result.string, name, head);
    memcpy(result.string + head, ellipsis, sizeof ellipsis);
    memcpy(result.string + head + sizeof ellipsis - 1, name + tail, length - tail);
    return result;
}

escaped_name escape_name(const short_name *name)
{
    escaped_name result;
    text out = TEXT_IN(result.string);

    text_add_escaped(&out, name->string, name->string + strlen(name->string));
    return result;
}
