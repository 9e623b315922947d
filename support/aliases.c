#include "aliases.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "parse.h"

/* Gives our value for one of theirs, or NULL if that asks for nothing. */
typedef const char *translation(const char *value);

static const char *same(const char *value)
{
    return value;
}

static const char *never_if_on(const char *value)
{
    return parse_is_off(value) ? NULL : "never";
}

static const char *unless_dynamic(const char *value)
{
    return parse_is_word(value, "dynamic") ? NULL : value;
}

/* The first that is set counts. */
static const struct alias {
    const char *option;
    const char *variable;
    translation *words;
} aliases[] = {
    {"ROUNDEL_FUSION_THRESHOLD", "HOROVOD_FUSION_THRESHOLD", same},
    {"ROUNDEL_TIMEOUT", "HOROVOD_GLOO_TIMEOUT_SECONDS", same},
    {"ROUNDEL_STALL_WARNING", "HOROVOD_STALL_CHECK_DISABLE", never_if_on},
    {"ROUNDEL_STALL_WARNING", "HOROVOD_STALL_CHECK_TIME_SECONDS", same},
    {"ROUNDEL_STALL_TIMEOUT", "HOROVOD_STALL_CHECK_DISABLE", never_if_on},
    {"ROUNDEL_STALL_TIMEOUT", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", same},
    {"ROUNDEL_START_TIMEOUT", "HOROVOD_START_TIMEOUT", same},
    {"ROUNDEL_IFACE", "HOROVOD_GLOO_IFACE", same},
    {"ROUNDEL_IFACE", "GLOO_SOCKET_IFNAME", same},
    {"ROUNDEL_TIMELINE", "HOROVOD_TIMELINE", unless_dynamic},
    {"ROUNDEL_LOG", "HOROVOD_LOG_LEVEL", same},
};

static const char *translate(translation *words, const char *value)
{
    return value == NULL || parse_is_blank(value) ? NULL : words(value);
}

setting alias_for(const char *option)
{
    for (const struct alias *each = aliases; each < aliases + COUNT_OF(aliases); each++) {
        const char *value = strcmp(each->option, option) == 0
                                ? translate(each->words, getenv(each->variable))
                                : NULL;

        if (value != NULL)
            return (setting){each->variable, value};
    }
    return (setting){option, NULL};
}

setting setting_for(const char *option)
{
    const char *value = translate(same, getenv(option));

    return value != NULL ? (setting){option, value} : alias_for(option);
}
