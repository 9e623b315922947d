#include "flags.h"

#include <ctype.h>
#include <string.h>

#include "spelling.h"
#include "text.h"

bool flag_is_next(char *const *words)
{
    return words[0] && words[0][0] == '-' && words[0][1] != '\0';
}

typedef struct cursor {
    size_t group;
    size_t position;
    flag_use use;
} cursor;

/* Moves `at`, which starts out as zeros, to the next name of any flag. Returns false after the
 * last. */
static bool next_name(const flag_group *const *groups, cursor *at)
{
    for (const flag_group *group; (group = groups[at->group]); at->group++, at->position = 0) {
        while (at->position < group->count * MAX_FLAG_NAMES) {
            size_t index = at->position / MAX_FLAG_NAMES;
            const char *name = group->flags[index].names[at->position++ % MAX_FLAG_NAMES];

            at->use = (flag_use){group, index, .name = name};
            if (name)
                return true;
        }
    }
    return false;
}

/* Only a number may touch its flag, so that "-np" is never "-n" with the value "p". */
static bool matches(const char *word, flag_use *use)
{
    if (strncmp(word, use->name, strlen(use->name)) != 0)
        return false;

    const char *rest = word + strlen(use->name);
    if (*rest == '=')
        use->value = rest + 1;
    else if (use->name[1] != '-' && isdigit((unsigned char)*rest))
        use->value = rest;
    return *rest == '\0' || use->value;
}

static const char *without_dashes(const char *word)
{
    return word + strspn(word, "-");
}

static roundel_status refuse_unknown(const flag_group *const *groups, const char *word,
                                     roundel_fault *fault)
{
    const char *bare = without_dashes(word);
    spelling typed = {bare, strcspn(bare, "="), .shortest_stem = SHORTEST_STEM};
    const char *meant = NULL;

    for (cursor at = {0}; next_name(groups, &at);)
        if (spelling_prefers(&typed, without_dashes(at.use.name)))
            meant = at.use.name;
    if (meant)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unknown flag %s; did you mean %s?",
                    quote(word).string, meant);
    return fail(fault, ROUNDEL_ERROR_INVALID, "unknown flag %s", quote(word).string);
}

static const char *take_word(char ***words)
{
    return **words ? *(*words)++ : NULL;
}

static roundel_status take_values(char ***words, flag_use *use, roundel_fault *fault)
{
    const char *placeholder = use->group->flags[use->index].placeholder;

    if (!placeholder)
        return use->value ? fail(fault, ROUNDEL_ERROR_INVALID, "%s takes no value", use->name)
                          : ROUNDEL_OK;
    if (!use->value)
        use->value = take_word(words);
    if (!use->value)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s needs a value", use->name);
    if (strchr(placeholder, ' '))
        use->second_value = take_word(words);
    return ROUNDEL_OK;
}

roundel_status flag_read(const flag_group *const *groups, char ***words, flag_use *out,
                         roundel_fault *fault)
{
    const char *word = *(*words)++;

    for (cursor at = {0}; next_name(groups, &at);) {
        if (matches(word, &at.use)) {
            *out = at.use;
            return take_values(words, out, fault);
        }
    }
    *out = (flag_use){0};
    return refuse_unknown(groups, word, fault);
}
