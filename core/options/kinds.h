/* How each kind of option is read and shown. */
#ifndef OPTIONS_KINDS_H
#define OPTIONS_KINDS_H

#include <stdbool.h>

#include "text.h"

typedef struct option option;

typedef struct option_kind {
    bool (*parse)(const option *option, const char *string, void *value);
    void (*show)(const option *option, const void *value, text *out);
    /* What it takes. The option's choices follow. */
    const char *expected;
} option_kind;

struct option {
    const char *name;
    const option_kind *kind;
    size_t offset;
    const char *const *choices;
    const char *fallback;
    const char *help;
};

extern const option_kind choice_kind, count_kind, hosts_kind, level_kind, names_kind, path_kind,
    time_limit_kind, ports_kind, seconds_kind, secret_kind, size_kind, toggle_kind, transport_kind;

#endif
