#include "flags.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "parse.h"
#include "text.h"

enum {
    HELP_COLUMN = 26
};

bool flag_is_next(char *const *words)
{
    return words[0] && words[0][0] == '-' && words[0][1] != '\0';
}

/* Only a number may touch its flag, so that "-np" is never "-n" with the value "p". */
static bool spells(const char *word, const char *name, flag_use *out)
{
    if (!name || strncmp(word, name, strlen(name)) != 0)
        return false;

    const char *rest = word + strlen(name);
    if (*rest == '\0')
        out->value = NULL;
    else if (*rest == '=')
        out->value = rest + 1;
    else if (name[1] != '-' && isdigit((unsigned char)*rest))
        out->value = rest;
    else
        return false;
    out->name = name;
    return true;
}

static bool find(const flag *table, size_t count, const char *word, flag_use *out)
{
    for (out->index = 0; out->index < count; out->index++) {
        const flag *entry = &table[out->index];

        if (spells(word, entry->short_name, out) || spells(word, entry->long_name, out))
            return true;
    }
    return false;
}

bool flag_is_among(const flag *table, size_t count, const char *word)
{
    return find(table, count, word, &(flag_use){0});
}

static roundel_status take_value(const flag *entry, char ***words, flag_use *use,
                                 roundel_fault *fault)
{
    if (!entry->placeholder && use->value)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s takes no value", use->name);
    if (!entry->placeholder || use->value)
        return ROUNDEL_OK;
    if (!**words)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s needs a value", use->name);
    use->value = *(*words)++;
    return ROUNDEL_OK;
}

roundel_status flag_read(const flag *table, size_t count, char ***words, flag_use *out,
                         roundel_fault *fault)
{
    const char *word = *(*words)++;

    if (find(table, count, word, out))
        return take_value(&table[out->index], words, out, fault);
    return fail(fault, ROUNDEL_ERROR_INVALID, "unknown flag %s", quote(word).string);
}

roundel_status flag_refuse(const flag_use *use, const char *expected, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_INVALID, "%s %s: expected %s", use->name,
                quote(use->value).string, expected);
}

roundel_status flag_integer(const flag_use *use, int min, int max, int *out, roundel_fault *fault)
{
    char expected[64];
    int64_t value;

    if (parse_integer(use->value, min, max, &value)) {
        *out = (int)value;
        return ROUNDEL_OK;
    }
    snprintf(expected, sizeof expected, "a whole number from %d to %d", min, max);
    return flag_refuse(use, expected, fault);
}

void flags_print(const flag *table, size_t count)
{
    flags_print_under("Flags", table, count);
}

void flags_print_under(const char *heading, const flag *table, size_t count)
{
    printf("\n%s:\n", heading);
    for (const flag *entry = table; entry < table + count; entry++) {
        char buffer[64];
        text spelling = TEXT_IN(buffer);

        if (entry->short_name)
            text_add(&spelling, "%s, ", entry->short_name);
        text_add(&spelling, "%s %s", entry->long_name,
                 entry->placeholder ? entry->placeholder : "");
        if (spelling.length > HELP_COLUMN)
            printf("  %s\n", buffer);
        printf("  %-*s %s\n", HELP_COLUMN, spelling.length > HELP_COLUMN ? "" : buffer,
               entry->help);
    }
}
