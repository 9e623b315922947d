#include "option_flags.h"

#include <stdio.h>
#include <stdlib.h>

#include "job_spec.h"
#include "macros.h"
#include "parse.h"
#include "values.h"

typedef enum value_kind {
    PATH,
    NAMES,
    PORTS,
    MEBIBYTES,
    SECONDS,
    SECONDS_OR_NEVER,
    /* horovodrun says never with 0. */
    SECONDS_OR_ZERO,
    LOG_LEVEL,
    NO_STALL_CHECK,
    SWITCH
} value_kind;

/* X(flag, other spelling, placeholder, kind, option, help) */
#define OPTION_FLAGS(X)                                                                            \
    X("--timeout", "--gloo-timeout-seconds", "SECONDS", SECONDS, "ROUNDEL_TIMEOUT",                \
      "Until a silent rank counts as dead")                                                        \
    X("--start-timeout", "--elastic-timeout", "SECONDS", SECONDS, "ROUNDEL_START_TIMEOUT",         \
      "How long hosts get to answer, and ranks to join")                                           \
    X("--stall-warning", "--stall-check-warning-time-seconds", "SECONDS", SECONDS_OR_NEVER,        \
      "ROUNDEL_STALL_WARNING", "Until a wait for other ranks is reported, or never")               \
    X("--stall-timeout", "--stall-check-shutdown-time-seconds", "SECONDS", SECONDS_OR_ZERO,        \
      "ROUNDEL_STALL_TIMEOUT", "Until such a wait is an error; 0 is never")                        \
    X("--no-stall-check", NULL, NULL, NO_STALL_CHECK, "ROUNDEL_STALL_TIMEOUT",                     \
      "Neither report such a wait nor end it")                                                     \
    X("--network-interface", "--network-interfaces", "NAMES", NAMES, "ROUNDEL_IFACE",              \
      "The interface or subnet between hosts")                                                     \
    X("--ports", NULL, "FIRST-LAST", PORTS, "ROUNDEL_PORTS",                                       \
      "The ports that the job may listen on")                                                      \
    X("--fusion-threshold-mb", NULL, "MIB", MEBIBYTES, "ROUNDEL_FUSION_THRESHOLD",                 \
      "The most that is fused into one batch")                                                     \
    X("--timeline-filename", NULL, "FILE", PATH, "ROUNDEL_TIMELINE",                               \
      "Record all ranks into this trace")                                                          \
    X("--replace-gloo", NULL, NULL, SWITCH, "ROUNDEL_REPLACE_GLOO",                                \
      "Give Roundel to a PyTorch program that asks for gloo")                                      \
    X("--log-level", NULL, "LEVEL", LOG_LEVEL, "ROUNDEL_LOG",                                      \
      "off, warning or info; trace and debug mean info, and error and fatal mean off")

#define AS_FLAG(name, other, placeholder, kind, option, help)                                      \
    {{name, other}, placeholder, help " (" option ")"},
#define AS_EFFECT(name, other, placeholder, kind, option, help) {kind, option},
static const flag flags[] = {OPTION_FLAGS(AS_FLAG)};
static const struct effect {
    value_kind kind;
    const char *option;
} effects[] = {OPTION_FLAGS(AS_EFFECT)};

static const struct {
    const char *name;
    const char *meaning;
} log_levels[] = {
    {"off", "off"},    {"warning", "warning"}, {"info", "info"}, {"trace", "info"},
    {"debug", "info"}, {"error", "off"},       {"fatal", "off"},
};

static const char *log_level_name(size_t index)
{
    return index < COUNT_OF(log_levels) ? log_levels[index].name : NULL;
}

static roundel_status set(const char *option, const char *value, roundel_fault *fault)
{
    return setenv(option, value, 1) == 0 ? ROUNDEL_OK : fail_errno(fault, "cannot set %s", option);
}

/* horovodrun takes the flag once for each name. The first replaces what the environment has. */
static roundel_status add_names(const char *option, const char *names, job_spec *spec,
                                roundel_fault *fault)
{
    const char *earlier = spec->has_interfaces ? getenv(option) : NULL;
    char *all;

    if (asprintf(&all, "%s%s%s", earlier ? earlier : "", earlier ? "," : "", names) < 0)
        return fail_no_memory(fault);
    spec->has_interfaces = true;

    roundel_status status = set(option, all, fault);
    free(all);
    return status;
}

static roundel_status set_mebibytes(const flag_use *use, const char *option, roundel_fault *fault)
{
    char size[64];
    int64_t bytes;

    snprintf(size, sizeof size, "%sM", use->value);
    return parse_size(size, &bytes) ? set(option, size, fault)
                                    : value_refuse(use, "a number of mebibytes", fault);
}

static roundel_status set_seconds(const flag_use *use, const struct effect *effect,
                                  roundel_fault *fault)
{
    double seconds = -1;

    if (parse_seconds(use->value, &seconds) && seconds > 0)
        return set(effect->option, use->value, fault);
    if (effect->kind == SECONDS)
        return value_refuse(use, "a time above zero, such as 30 or 5min", fault);
    if (parse_is_word(use->value, "never") || (effect->kind == SECONDS_OR_ZERO && seconds == 0))
        return set(effect->option, "never", fault);
    return value_refuse(use, "a time above zero, such as 30 or 5min, or never", fault);
}

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    const struct effect *effect = &effects[use->index];
    port_range ports;
    size_t level;

    switch (effect->kind) {
    case PATH:
        return set(effect->option, use->value, fault);
    case NAMES:
        return add_names(effect->option, use->value, args, fault);
    case PORTS:
        return parse_ports(use->value, &ports)
                   ? set(effect->option, use->value, fault)
                   : value_refuse(use, "a range within 1-65535, such as 20000-20099", fault);
    case MEBIBYTES:
        return set_mebibytes(use, effect->option, fault);
    case LOG_LEVEL:
        return value_choice(use, log_level_name, &level, fault) == ROUNDEL_OK
                   ? set(effect->option, log_levels[level].meaning, fault)
                   : fault->status;
    case SWITCH:
        return set(effect->option, "1", fault);
    case NO_STALL_CHECK:
        return set("ROUNDEL_STALL_WARNING", "never", fault) == ROUNDEL_OK
                   ? set(effect->option, "never", fault)
                   : fault->status;
    default:
        return set_seconds(use, effect, fault);
    }
}

const flag_group option_flags = {"Flags that set the library's options", flags, COUNT_OF(flags),
                                 .apply = apply};
