#include "values.h"

#include <stdio.h>
#include <string.h>

#include "parse.h"
#include "spelling.h"
#include "text.h"

name_list names_join(name_at *names)
{
    name_list list;
    text out = TEXT_IN(list.string);

    for (size_t i = 0; names(i); i++)
        text_add(&out, "%s%s", i > 0 ? ", " : "", names(i));
    return list;
}

const char *names_guess(name_at *names, const char *word)
{
    spelling typed = {word, strlen(word), .shortest_stem = SHORTEST_STEM};
    const char *meant = NULL;

    for (size_t i = 0; names(i); i++)
        if (spelling_prefers(&typed, names(i)))
            meant = names(i);
    return meant;
}

roundel_status value_refuse(const flag_use *use, const char *expected, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_INVALID, "%s %s: expected %s", use->name,
                quote(use->value).string, expected);
}

roundel_status value_integer(const flag_use *use, int min, int max, int *out, roundel_fault *fault)
{
    char expected[64];
    int64_t value;

    if (parse_integer(use->value, min, max, &value)) {
        *out = (int)value;
        return ROUNDEL_OK;
    }
    snprintf(expected, sizeof expected, "a whole number from %d to %d", min, max);
    return value_refuse(use, expected, fault);
}

roundel_status value_choice(const flag_use *use, name_at *names, size_t *out, roundel_fault *fault)
{
    for (size_t i = 0; names(i); i++) {
        if (parse_is_word(use->value, names(i))) {
            *out = i;
            return ROUNDEL_OK;
        }
    }

    const char *meant = names_guess(names, use->value);
    char buffer[2 * sizeof(name_list)];
    text expected = TEXT_IN(buffer);

    text_add(&expected, "one of %s", names_join(names).string);
    if (meant)
        text_add(&expected, "; did you mean %s?", meant);
    return value_refuse(use, buffer, fault);
}

roundel_status value_text(const flag_use *use, const char *expected, const char **out,
                          roundel_fault *fault)
{
    if (parse_is_blank(use->value))
        return value_refuse(use, expected, fault);
    *out = use->value;
    return ROUNDEL_OK;
}

roundel_status value_of_option(const char *name, option_value *out, roundel_fault *fault)
{
    if (roundel_read_option(name, NULL, out->string) == ROUNDEL_OK)
        return ROUNDEL_OK;
    return fail(fault, ROUNDEL_ERROR_INVALID, "%s", roundel_last_error() + strlen("roundel: "));
}
