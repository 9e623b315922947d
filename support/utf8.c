#include "utf8.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"

static const char replacement[] = "\xef\xbf\xbd";

/* The well-formed sequences beyond ASCII. The narrower ranges for the second byte rule out overlong
 * forms, surrogates and code points beyond U+10FFFF. */
static const struct sequence_form {
    unsigned char first_min, first_max, second_min, second_max, length;
} forms[] = {
    {0xc2, 0xdf, 0x80, 0xbf, 2}, {0xe0, 0xe0, 0xa0, 0xbf, 3}, {0xe1, 0xec, 0x80, 0xbf, 3},
    {0xed, 0xed, 0x80, 0x9f, 3}, {0xee, 0xef, 0x80, 0xbf, 3}, {0xf0, 0xf0, 0x90, 0xbf, 4},
    {0xf1, 0xf3, 0x80, 0xbf, 4}, {0xf4, 0xf4, 0x80, 0x8f, 4},
};

static const struct sequence_form *form_starting_with(unsigned char first)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (first >= forms[i].first_min && first <= forms[i].first_max)
            return &forms[i];
    return NULL;
}

size_t utf8_sequence_length(const void *bytes, size_t length)
{
    const unsigned char *at = bytes;

    if (length == 0)
        return 0;
    if (at[0] < 0x80)
        return 1;

    const struct sequence_form *form = form_starting_with(at[0]);
    if (!form || form->length > length || at[1] < form->second_min || at[1] > form->second_max)
        return 0;
    for (size_t i = 2; i < form->length; i++)
        if (!utf8_is_continuation((char)at[i]))
            return 0;
    return form->length;
}

size_t utf8_length_within(const char *string, size_t most)
{
    size_t length = strnlen(string, most);

    while (length > 0 && utf8_is_continuation(string[length]))
        length--;
    return length;
}

bool utf8_is_valid(const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        size_t sequence = utf8_sequence_length((const char *)bytes + done, length - done);

        if (sequence == 0)
            return false;
        done += sequence;
    }
    return true;
}

char *utf8_sanitize(const char *string)
{
    size_t length = strlen(string);
    /* Every byte may be replaced. calloc() checks the product, and leaves the final zero. */
    char *copy = calloc(length + 1, strlen(replacement));
    char *to = copy;

    if (!copy)
        return NULL;
    for (size_t done = 0; done < length;) {
        size_t sequence = utf8_sequence_length(string + done, length - done);

        if (sequence > 0) {
            to = mempcpy(to, string + done, sequence);
            done += sequence;
        } else {
            to = mempcpy(to, replacement, strlen(replacement));
            done++;
        }
    }
    return copy;
}
