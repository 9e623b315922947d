#include "aliases.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "parse.h"

/* A value of theirs and ours for it. A last entry without theirs is for all other values. */
typedef struct translation {
    const char *theirs;
    const char *ours;
} translation;

static const char unchanged[] = "";

static const translation same[] = {{NULL, unchanged}};
static const translation never_if_on[] = {{"0", NULL}, {"false", NULL}, {NULL, "never"}};
static const translation never_if_zero[] = {{"0", "never"}, {NULL, unchanged}};
static const translation unless_dynamic[] = {{"dynamic", NULL}, {NULL, unchanged}};
static const translation log_levels[] = {
    {"trace", "info"}, {"debug", "info"}, {"error", "off"}, {"fatal", "off"}, {NULL, unchanged},
};

/* The first that is set counts. */
static const struct alias {
    const char *option;
    const char *variable;
    const translation *words;
} aliases[] = {
    {"ROUNDEL_FUSION_THRESHOLD", "HOROVOD_FUSION_THRESHOLD", same},
    {"ROUNDEL_TIMEOUT", "HOROVOD_GLOO_TIMEOUT_SECONDS", same},
    {"ROUNDEL_STALL_WARNING", "HOROVOD_STALL_CHECK_DISABLE", never_if_on},
    {"ROUNDEL_STALL_WARNING", "HOROVOD_STALL_CHECK_TIME_SECONDS", same},
    {"ROUNDEL_STALL_TIMEOUT", "HOROVOD_STALL_CHECK_DISABLE", never_if_on},
    {"ROUNDEL_STALL_TIMEOUT", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", never_if_zero},
    {"ROUNDEL_START_TIMEOUT", "HOROVOD_START_TIMEOUT", same},
    {"ROUNDEL_IFACE", "HOROVOD_GLOO_IFACE", same},
    {"ROUNDEL_IFACE", "GLOO_SOCKET_IFNAME", same},
    {"ROUNDEL_TIMELINE", "HOROVOD_TIMELINE", unless_dynamic},
    {"ROUNDEL_LOG", "HOROVOD_LOG_LEVEL", log_levels},
};

static const char *translate(const translation *words, const char *value)
{
    if (value == NULL || parse_is_blank(value))
        return NULL;
    while (words->theirs != NULL && !parse_is_word(value, words->theirs))
        words++;
    return words->ours == unchanged ? value : words->ours;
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
