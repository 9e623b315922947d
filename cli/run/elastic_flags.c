#include "elastic_flags.h"

#include <limits.h>
#include <string.h>

#include "command.h"
#include "macros.h"
#include "parse.h"
#include "values.h"

enum {
    /* The library allows an elastic job no more. */
    MAX_WORKERS = 1024
};

enum {
    FLAG_MIN_WORKERS,
    FLAG_MAX_WORKERS,
    FLAG_DISCOVERY,
    FLAG_SLOTS,
    FLAG_COOLDOWN,
    FLAG_RESET_LIMIT
};

static const flag flags[] = {
    [FLAG_MIN_WORKERS] = {{"--min-np", "--min-num-proc"},
                          "N",
                          "Go on while there are this many (default: -np)"},
    [FLAG_MAX_WORKERS] =
        {{"--max-np", "--max-num-proc"},
         "N",
         "Grow to this many (default: -np or the hosts' slots; with a script, 1024)"},
    [FLAG_DISCOVERY] = {{"--host-discovery-script"},
                        "COMMAND",
                        "Run this every second, and use the hosts it prints"},
    [FLAG_SLOTS] = {{"--slots-per-host"},
                    "N",
                    "For hosts that it prints without slots (default: 1)"},
    [FLAG_COOLDOWN] =
        {{"--blacklist-cooldown-range"},
         "LEAST MOST",
         "Seconds that a host rests after a failure, doubling from LEAST to MOST (default: 1 300)"},
    [FLAG_RESET_LIMIT] = {{"--reset-limit"}, "N", "Give up after more failures than this"},
};

static const double default_cooldown[] = {1, 300};

static roundel_status read_cooldown(const flag_use *use, double *range, roundel_fault *fault)
{
    if (!parse_seconds(use->value, &range[0]) || !use->second_value ||
        !parse_seconds(use->second_value, &range[1]) || range[0] <= 0 || range[1] < range[0])
        return value_refuse(use, "two times above zero, the shorter first, such as 10 100", fault);
    return ROUNDEL_OK;
}

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    job_spec *spec = args;

    switch (use->index) {
    case FLAG_MIN_WORKERS:
        return value_integer(use, 1, MAX_WORKERS, &spec->min_workers, fault);
    case FLAG_MAX_WORKERS:
        return value_integer(use, 1, MAX_WORKERS, &spec->max_workers, fault);
    case FLAG_DISCOVERY:
        return value_text(use, "a command", &spec->discovery_command, fault);
    case FLAG_SLOTS:
        return value_integer(use, 1, MAX_WORKERS, &spec->slots_per_host, fault);
    case FLAG_COOLDOWN:
        return read_cooldown(use, spec->cooldown, fault);
    default:
        if (value_integer(use, 0, INT_MAX - 1, &spec->failure_limit, fault) != ROUNDEL_OK)
            return fault->status;
        spec->failure_limit++;
        return ROUNDEL_OK;
    }
}

const flag_group elastic_flags = {"Flags for an elastic job", flags, COUNT_OF(flags),
                                  .apply = apply};

static void note_unused(size_t index, const char *reason)
{
    complain("note: %s has no effect, as %s", flags[index].names[0], reason);
}

void elastic_flags_note_unused(const job_spec *spec)
{
    static const char is_fixed[] = "the job is not elastic; --min-np makes it so";

    if (spec->slots_per_host > 0 && !spec->discovery_command)
        note_unused(FLAG_SLOTS, "it is for the hosts of --host-discovery-script");
    if (spec->cooldown[1] > 0 && !job_is_elastic(spec))
        note_unused(FLAG_COOLDOWN, is_fixed);
    if (spec->failure_limit > 0 && !job_is_elastic(spec))
        note_unused(FLAG_RESET_LIMIT, is_fixed);
}

static roundel_status count_slots(job_spec *spec, int *slots, roundel_fault *fault)
{
    *slots = 0;
    if (spec->hosts.count > 0 && spec->discovery_command)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "give either the hosts or --host-discovery-script, and not both");
    return spec->hosts.count > 0 ? hosts_place_ranks(&spec->hosts, slots, fault) : ROUNDEL_OK;
}

/* With named hosts, the job waits for only the minimum, since a host may be down already. */
roundel_status elastic_flags_complete(job_spec *spec, roundel_fault *fault)
{
    int asked = spec->size;
    int slots;

    if (count_slots(spec, &slots, fault) != ROUNDEL_OK)
        return fault->status;
    if (spec->min_workers == 0)
        spec->min_workers = asked;
    if (spec->max_workers == 0)
        spec->max_workers =
            spec->discovery_command
                ? MAX_WORKERS
                : MIN(MAX(asked > 0 ? asked : slots, spec->min_workers), MAX_WORKERS);
    if (spec->min_workers == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "--min-np or -np must say how many ranks the job needs");
    if (spec->min_workers > spec->max_workers ||
        (asked > 0 && (asked < spec->min_workers || asked > spec->max_workers)))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "--min-np is %d and --max-np is %d; they must be in that order, with any -np "
                    "between them",
                    spec->min_workers, spec->max_workers);
    if (slots > 0 && slots < MAX(asked, spec->min_workers))
        return fail(fault, ROUNDEL_ERROR_INVALID, "the job needs %d slots, but its hosts have %d",
                    MAX(asked, spec->min_workers), slots);

    if (spec->cooldown[1] == 0)
        memcpy(spec->cooldown, default_cooldown, sizeof default_cooldown);
    spec->initial_workers = spec->discovery_command && asked > 0 ? asked : spec->min_workers;
    spec->size = spec->max_workers + 1;
    return ROUNDEL_OK;
}
