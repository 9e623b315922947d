#include "parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct unit {
    const char *name;
    double factor;
} unit;

static const char *skip_space(const char *string)
{
    return string + strspn(string, " \t\r\n");
}

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static int ascii_lower(char character)
{
    return character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character;
}

bool parse_is_blank(const char *string)
{
    return *skip_space(string) == '\0';
}

bool parse_is_word(const char *string, const char *word)
{
    for (string = skip_space(string); *word; string++, word++)
        if (ascii_lower(*string) != ascii_lower(*word))
            return false;
    return parse_is_blank(string);
}

static bool is_one_of(const char *string, const char *const *words)
{
    while (*words != NULL && !parse_is_word(string, *words))
        words++;
    return *words != NULL;
}

bool parse_is_off(const char *string)
{
    return is_one_of(string, (const char *const[]){"0", "off", "no", "none", "false", NULL});
}

bool parse_is_on(const char *string)
{
    return is_one_of(string, (const char *const[]){"1", "on", "yes", "true", NULL});
}

bool parse_integer(const char *string, int64_t min, int64_t max, int64_t *out)
{
    char *end;

    errno = 0;
    long long value = strtoll(string, &end, 10);
    if (errno != 0 || end == string || !parse_is_blank(end) || value < min || value > max)
        return false;
    *out = value;
    return true;
}

/* Reads the digits itself, because strtod() takes its decimal point from the host's locale. */
static bool parse_quantity(const char *string, const unit *units, double *out)
{
    double digits = 0;
    double divisor = 1;
    int digit_count = 0;

    for (string = skip_space(string); is_digit(*string); string++, digit_count++)
        digits = digits * 10 + (*string - '0');
    if (*string == '.') {
        for (string++; is_digit(*string); string++, digit_count++) {
            digits = digits * 10 + (*string - '0');
            divisor *= 10;
        }
    }
    if (digit_count == 0 || digit_count > 30)
        return false;

    for (; units->name; units++) {
        if (parse_is_word(string, units->name)) {
            *out = digits * units->factor / divisor;
            return true;
        }
    }
    return false;
}

bool parse_size(const char *string, int64_t *out)
{
    static const unit units[] = {
        {"", 1},         {"b", 1},       {"k", 0x1p10},   {"kb", 0x1p10},  {"kib", 0x1p10},
        {"m", 0x1p20},   {"mb", 0x1p20}, {"mib", 0x1p20}, {"g", 0x1p30},   {"gb", 0x1p30},
        {"gib", 0x1p30}, {"t", 0x1p40},  {"tb", 0x1p40},  {"tib", 0x1p40}, {NULL, 0},
    };
    double bytes;

    if (!parse_quantity(string, units, &bytes) || bytes > 0x1p53)
        return false;
    *out = (int64_t)bytes;
    return true;
}

bool parse_seconds(const char *string, double *out)
{
    static const unit units[] = {
        {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {NULL, 0},
    };

    return parse_quantity(string, units, out);
}

bool parse_ports(const char *string, port_range *out)
{
    char *end;
    long first = strtol(string, &end, 10);
    const char *rest = skip_space(end);
    int64_t last = first;

    if (first < 1 || first > MAX_PORT ||
        (*rest != '\0' &&
         (strchr("-:", *rest) == NULL || !parse_integer(rest + 1, first, MAX_PORT, &last))))
        return false;
    *out = (port_range){(int)first, (int)last};
    return true;
}

void parse_trim(char *string)
{
    static const char spaces[] = " \t\r\n";
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t mark = strlen(byte_order_mark);
    const char *begin = string + (strncmp(string, byte_order_mark, mark) == 0 ? mark : 0);

    begin += strspn(begin, spaces);

    size_t length = strlen(begin);
    while (length > 0 && strchr(spaces, begin[length - 1]) != NULL)
        length--;
    memmove(string, begin, length);
    string[length] = '\0';
}
