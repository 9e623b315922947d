#include <limits.h>
#include <string.h>

#include "command.h"
#include "macros.h"
#include "parse.h"
#include "run_flags.h"
#include "values.h"

enum {
    /* The library's limit. */
    MOST_WORKERS = 1024
};

enum {
    FLAG_FEWEST,
    FLAG_MOST,
    FLAG_DISCOVERY,
    FLAG_SLOTS,
    FLAG_COOLDOWN,
    FLAG_RESET_LIMIT
};

static const flag flags[] = {
    [FLAG_FEWEST] = {{"--min-np", "--min-num-proc"},
                     "N",
                     "Go on while there are this many (default: -np)"},
    [FLAG_MOST] = {{"--max-np", "--max-num-proc"},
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

static const double usual_cooldown[] = {1, 300};

static roundel_status read_cooldown(const flag_use *use, double *range, roundel_fault *fault)
{
    if (!parse_seconds(use->value, &range[0]) || !use->second_value ||
        !parse_seconds(use->second_value, &range[1]) || range[0] <= 0 || range[1] < range[0])
        return value_refuse(use, "two times above zero, the shorter first, such as 10 100", fault);
    return ROUNDEL_OK;
}

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    job_plan *plan = args;

    switch (use->index) {
    case FLAG_FEWEST:
        return value_integer(use, 1, MOST_WORKERS, &plan->fewest, fault);
    case FLAG_MOST:
        return value_integer(use, 1, MOST_WORKERS, &plan->most, fault);
    case FLAG_DISCOVERY:
        return value_text(use, "a command", &plan->discovery, fault);
    case FLAG_SLOTS:
        return value_integer(use, 1, MOST_WORKERS, &plan->slots_per_host, fault);
    case FLAG_COOLDOWN:
        return read_cooldown(use, plan->cooldown, fault);
    default:
        if (value_integer(use, 0, INT_MAX - 1, &plan->failure_limit, fault) != ROUNDEL_OK)
            return fault->status;
        plan->failure_limit++;
        return ROUNDEL_OK;
    }
}

const flag_group elastic_flags = {"Flags for an elastic job", flags, COUNT_OF(flags),
                                  .apply = apply};

static void note_unused(size_t index, const char *reason)
{
    complain("note: %s has no effect, as %s", flags[index].names[0], reason);
}

void elastic_flags_note_unused(const job_plan *plan)
{
    static const char is_fixed[] = "the job is not elastic; --min-np makes it so";

    if (plan->slots_per_host > 0 && !plan->discovery)
        note_unused(FLAG_SLOTS, "it is for the hosts of --host-discovery-script");
    if (plan->cooldown[1] > 0 && !plan_is_elastic(plan))
        note_unused(FLAG_COOLDOWN, is_fixed);
    if (plan->failure_limit > 0 && !plan_is_elastic(plan))
        note_unused(FLAG_RESET_LIMIT, is_fixed);
}

static roundel_status count_slots(job_plan *plan, int *slots, roundel_fault *fault)
{
    *slots = 0;
    if (plan->hosts.count > 0 && plan->discovery)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "give either the hosts or --host-discovery-script, and not both");
    return plan->hosts.count > 0 ? hosts_place_ranks(&plan->hosts, slots, fault) : ROUNDEL_OK;
}

/* With named hosts, it does not wait for more than the minimum, since one may be down already. */
roundel_status elastic_flags_complete(job_plan *plan, roundel_fault *fault)
{
    int asked = plan->size;
    int slots;

    if (count_slots(plan, &slots, fault) != ROUNDEL_OK)
        return fault->status;
    if (plan->fewest == 0)
        plan->fewest = asked;
    if (plan->most == 0)
        plan->most = plan->discovery
                         ? MOST_WORKERS
                         : MIN(MAX(asked > 0 ? asked : slots, plan->fewest), MOST_WORKERS);
    if (plan->fewest == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "--min-np or -np must say how many ranks the job needs");
    if (plan->fewest > plan->most || (asked > 0 && (asked < plan->fewest || asked > plan->most)))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "--min-np is %d and --max-np is %d; they must be in that order, with any -np "
                    "between them",
                    plan->fewest, plan->most);
    if (slots > 0 && slots < MAX(asked, plan->fewest))
        return fail(fault, ROUNDEL_ERROR_INVALID, "the job needs %d slots, but its hosts have %d",
                    MAX(asked, plan->fewest), slots);

    if (plan->cooldown[1] == 0)
        memcpy(plan->cooldown, usual_cooldown, sizeof usual_cooldown);
    plan->first_size = plan->discovery && asked > 0 ? asked : plan->fewest;
    plan->size = plan->most + 1;
    return ROUNDEL_OK;
}
