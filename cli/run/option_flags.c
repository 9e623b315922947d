#include "option_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "macros.h"
#include "parse.h"

typedef enum value_kind {
    NO_VALUE,
    PATH,
    NAMES,
    PORTS,
    MEBIBYTES,
    SECONDS,
    SECONDS_OR_ZERO,
    LOG_LEVEL
} value_kind;

/* X(flag, other spelling, placeholder, kind, option, help) */
#define OPTION_FLAGS(X)                                                                            \
    X("--start-timeout", "--elastic-timeout", "SECONDS", SECONDS, "ROUNDEL_START_TIMEOUT",         \
      "How long hosts get to answer, and ranks to join")                                           \
    X("--network-interface", "--network-interfaces", "NAMES", NAMES, "ROUNDEL_IFACE",              \
      "The interface or subnet between hosts")                                                     \
    X("--ports", NULL, "FIRST-LAST", PORTS, "ROUNDEL_PORTS",                                       \
      "The ports that the job may listen on")                                                      \
    X("--fusion-threshold-mb", NULL, "MIB", MEBIBYTES, "ROUNDEL_FUSION_THRESHOLD",                 \
      "The most that is fused into one batch")                                                     \
    X("--gloo-timeout-seconds", NULL, "N", SECONDS, "ROUNDEL_TIMEOUT",                             \
      "Until a silent rank counts as dead")                                                        \
    X("--stall-check-warning-time-seconds", NULL, "N", SECONDS, "ROUNDEL_STALL_WARNING",           \
      "Until a wait for other ranks is reported")                                                  \
    X("--stall-check-shutdown-time-seconds", NULL, "N", SECONDS_OR_ZERO, "ROUNDEL_STALL_TIMEOUT",  \
      "Until it is an error; 0 is never")                                                          \
    X("--no-stall-check", NULL, NULL, NO_VALUE, "ROUNDEL_STALL_TIMEOUT",                           \
      "Neither report such a wait nor end it")                                                     \
    X("--timeline-filename", NULL, "FILE", PATH, "ROUNDEL_TIMELINE",                               \
      "Record all ranks into this trace")                                                          \
    X("--log-level", NULL, "LEVEL", LOG_LEVEL, "ROUNDEL_LOG",                                      \
      "trace, debug, info, warning, error or fatal")

#define AS_FLAG(name, other, placeholder, kind, option, help) {other, name, placeholder, help},
#define AS_EFFECT(name, other, placeholder, kind, option, help) {kind, option},
static const flag option_flags[] = {OPTION_FLAGS(AS_FLAG)};
static const struct effect {
    value_kind kind;
    const char *option;
} effects[] = {OPTION_FLAGS(AS_EFFECT)};

static const char tunes_itself[] = "Roundel needs no tuning";
static const char not_mpirun[] = "this launcher does not use MPI; for that, start with mpirun";
static const char no_cycles[] = "tensors go as soon as they are ready";
static const char no_timestamps[] = "Roundel's lines have no time stamps";
static const char use_bind[] = "--bind gives each rank cores of its own";

/* The help is the note's reason. Without one, the flag asks for what is done anyway. */
static const flag idle_flags[] = {
    {NULL, "--gloo", NULL, NULL},
    {NULL, "--stall-check", NULL, NULL},
    {NULL, "--mpi", NULL, not_mpirun},
    {NULL, "--jsrun", NULL, not_mpirun},
    {NULL, "--tcp", NULL, not_mpirun},
    {NULL, "--mpi-args", "", not_mpirun},
    {"--no-mpi-threads-disable", "--mpi-threads-disable", NULL, not_mpirun},
    {NULL, "--binding-args", "", use_bind},
    {NULL, "--thread-affinity", "", use_bind},
    {"--no-timeline-mark-cycles", "--timeline-mark-cycles", NULL, no_cycles},
    {NULL, "--cycle-time-ms", "", no_cycles},
    {NULL, "--disable-cache", NULL, "this launcher keeps no cache"},
    {NULL, "--cache-capacity", "", tunes_itself},
    {NULL, "--num-nccl-streams", "", tunes_itself},
    {"--no-hierarchical-allreduce", "--hierarchical-allreduce", NULL, tunes_itself},
    {"--no-hierarchical-allgather", "--hierarchical-allgather", NULL, tunes_itself},
    {"--no-torus-allreduce", "--torus-allreduce", NULL, tunes_itself},
    {"--no-autotune", "--autotune", NULL, tunes_itself},
    {NULL, "--autotune-log-file", "", tunes_itself},
    {NULL, "--autotune-warmup-samples", "", tunes_itself},
    {NULL, "--autotune-steps-per-sample", "", tunes_itself},
    {NULL, "--autotune-bayes-opt-max-samples", "", tunes_itself},
    {NULL, "--autotune-gaussian-process-noise", "", tunes_itself},
    {"--log-without-timestamp", "--log-with-timestamp", NULL, no_timestamps},
    {"--no-log-hide-timestamp", "--log-hide-timestamp", NULL, no_timestamps},
    {"-prefix-timestamp", "--prefix-output-with-timestamp", NULL, no_timestamps},
};

static const char *log_level_for(const char *word)
{
    static const char *const levels[][2] = {
        {"trace", "info"}, {"debug", "info"}, {"info", "info"}, {"warning", "warning"},
        {"error", "off"},  {"fatal", "off"},  {"off", "off"},
    };

    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (parse_is_word(word, levels[i][0]))
            return levels[i][1];
    return NULL;
}

/* The option's value for the flag's, or NULL with what was `expected`. */
static const char *convert(value_kind kind, const char *value, char room[64], const char **expected)
{
    port_range ports;
    int64_t bytes;
    double seconds;

    switch (kind) {
    case NO_VALUE:
        return "never";
    case PATH:
    case NAMES:
        return value;
    case PORTS:
        *expected = "a range within 1-65535, such as 20000-20099";
        return parse_ports(value, &ports) ? value : NULL;
    case MEBIBYTES:
        *expected = "a number of mebibytes";
        snprintf(room, 64, "%sM", value);
        return parse_size(room, &bytes) ? room : NULL;
    case LOG_LEVEL:
        *expected = "one of trace, debug, info, warning, error, fatal";
        return log_level_for(value);
    default:
        *expected = "a time above zero, such as 30 or 5min";
        if (!parse_seconds(value, &seconds))
            return NULL;
        return seconds > 0 ? value : kind == SECONDS_OR_ZERO ? "never" : NULL;
    }
}

/* horovodrun takes the flag once for each name. The first replaces what the environment has. */
static bool add_names(const char *option, const char *names)
{
    static bool has_some;
    char *all;

    if (asprintf(&all, "%s%s%s", has_some ? getenv(option) : "", has_some ? "," : "", names) < 0)
        return false;
    has_some = setenv(option, all, 1) == 0;
    free(all);
    return has_some;
}

static roundel_status set_option(const flag_use *use, roundel_fault *fault)
{
    const struct effect *effect = &effects[use->index];
    const char *expected = "";
    char room[64];
    const char *value = convert(effect->kind, use->value, room, &expected);

    if (!value)
        return flag_refuse(use, expected, fault);
    if ((effect->kind == NAMES ? !add_names(effect->option, value)
                               : setenv(effect->option, value, 1) != 0) ||
        (effect->kind == NO_VALUE && setenv("ROUNDEL_STALL_WARNING", value, 1) != 0))
        return fail_errno(fault, "cannot set %s", effect->option);
    return ROUNDEL_OK;
}

roundel_status option_flag_read(char ***words, roundel_fault *fault)
{
    flag_use use;

    if (flag_is_among(option_flags, COUNT_OF(option_flags), **words))
        return flag_read(option_flags, COUNT_OF(option_flags), words, &use, fault) == ROUNDEL_OK
                   ? set_option(&use, fault)
                   : fault->status;
    if (flag_read(idle_flags, COUNT_OF(idle_flags), words, &use, fault) != ROUNDEL_OK)
        return fault->status;
    if (idle_flags[use.index].help)
        complain("note: %s has no effect, as %s", use.name, idle_flags[use.index].help);
    return ROUNDEL_OK;
}

void option_flags_print(void)
{
    flags_print_under("Flags that set the library's options", option_flags, COUNT_OF(option_flags));
    puts("\nhorovodrun's flags for tuning, MPI and logging are accepted with a note.");
}
