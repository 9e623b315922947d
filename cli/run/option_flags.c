/* The flags that set an option's variable. The library alone says which values are good. */
#include "option_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job_spec.h"
#include "macros.h"
#include "parse.h"
#include "values.h"

typedef enum value_kind {
    AS_GIVEN,
    /* Several uses add up. */
    NAMES,
    /* That is the unit of a bare number. */
    MEBIBYTES,
    NO_STALL_CHECK,
    SWITCH
} value_kind;

/* X(flag, other spelling, placeholder, kind, option, help) */
#define OPTION_FLAGS(X)                                                                            \
    X("--timeout", "--gloo-timeout-seconds", "SECONDS", AS_GIVEN, "ROUNDEL_TIMEOUT",               \
      "Until a silent rank counts as dead")                                                        \
    X("--start-timeout", "--elastic-timeout", "SECONDS", AS_GIVEN, "ROUNDEL_START_TIMEOUT",        \
      "How long hosts get to answer, and ranks to join")                                           \
    X("--stall-warning", "--stall-check-warning-time-seconds", "SECONDS", AS_GIVEN,                \
      "ROUNDEL_STALL_WARNING", "Until a wait for other ranks is reported, or never")               \
    X("--stall-timeout", "--stall-check-shutdown-time-seconds", "SECONDS", AS_GIVEN,               \
      "ROUNDEL_STALL_TIMEOUT", "Until such a wait is an error; 0 is never")                        \
    X("--no-stall-check", NULL, NULL, NO_STALL_CHECK, "ROUNDEL_STALL_TIMEOUT",                     \
      "Neither report such a wait nor end it")                                                     \
    X("--network-interface", "--network-interfaces", "NAMES", NAMES, "ROUNDEL_IFACE",              \
      "The interface or subnet between hosts")                                                     \
    X("--ports", NULL, "FIRST-LAST", AS_GIVEN, "ROUNDEL_PORTS",                                    \
      "The ports that the job may listen on")                                                      \
    X("--fusion-threshold-mb", NULL, "MIB", MEBIBYTES, "ROUNDEL_FUSION_THRESHOLD",                 \
      "The most that is fused into one batch")                                                     \
    X("--timeline-filename", NULL, "FILE", AS_GIVEN, "ROUNDEL_TIMELINE",                           \
      "Record all ranks into this trace")                                                          \
    X("--replace-gloo", NULL, NULL, SWITCH, "ROUNDEL_REPLACE_GLOO",                                \
      "Give Roundel to a PyTorch program that asks for gloo")                                      \
    X("--log-level", NULL, "LEVEL", AS_GIVEN, "ROUNDEL_LOG",                                       \
      "off, warning or info; trace and debug mean info, and error and fatal mean off")

#define AS_FLAG(name, other, placeholder, kind, option, help)                                      \
    {{name, other}, placeholder, help " (" option ")"},
#define AS_EFFECT(name, other, placeholder, kind, option, help) {kind, option},
static const flag flags[] = {OPTION_FLAGS(AS_FLAG)};
static const struct effect {
    value_kind kind;
    const char *option;
} effects[] = {OPTION_FLAGS(AS_EFFECT)};

static roundel_status set(const char *option, const char *value, roundel_fault *fault)
{
    return setenv(option, value, 1) == 0 ? ROUNDEL_OK : fail_errno(fault, "cannot set %s", option);
}

/* `text` is the flag's value as the variable has to have it. */
static roundel_status check_and_set(const flag_use *use, const char *text, roundel_fault *fault)
{
    const char *option = effects[use->index].option;
    char expected[ROUNDEL_OPTION_BYTES];

    if (roundel_read_option(option, text, expected) != ROUNDEL_OK)
        return value_refuse(use, expected, fault);
    return set(option, text, fault);
}

static roundel_status join_and_set(const flag_use *use, const char *first, const char *between,
                                   const char *last, roundel_fault *fault)
{
    char *joined;

    if (asprintf(&joined, "%s%s%s", first, between, last) < 0)
        return fail_no_memory(fault);

    roundel_status status = check_and_set(use, joined, fault);
    free(joined);
    return status;
}

/* horovodrun takes the flag once for each name. The first replaces what the environment has. */
static roundel_status add_names(const flag_use *use, job_spec *spec, roundel_fault *fault)
{
    const char *earlier = spec->has_interfaces ? getenv(effects[use->index].option) : NULL;

    spec->has_interfaces = true;
    return earlier ? join_and_set(use, earlier, ",", use->value, fault)
                   : check_and_set(use, use->value, fault);
}

static roundel_status set_mebibytes(const flag_use *use, roundel_fault *fault)
{
    bool is_bare =
        !parse_is_blank(use->value) && use->value[strspn(use->value, "0123456789. \t\r\n")] == '\0';

    return join_and_set(use, use->value, "", is_bare ? "M" : "", fault);
}

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    const struct effect *effect = &effects[use->index];

    switch (effect->kind) {
    case NAMES:
        return add_names(use, args, fault);
    case MEBIBYTES:
        return set_mebibytes(use, fault);
    case SWITCH:
        return set(effect->option, "1", fault);
    case NO_STALL_CHECK:
        return set("ROUNDEL_STALL_WARNING", "never", fault) == ROUNDEL_OK
                   ? set(effect->option, "never", fault)
                   : fault->status;
    default:
        return check_and_set(use, use->value, fault);
    }
}

const flag_group option_flags = {"Flags that set the library's options", flags, COUNT_OF(flags),
                                 .apply = apply};
