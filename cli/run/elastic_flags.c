#include "elastic_flags.h"

#include <limits.h>

#include "macros.h"
#include "parse.h"

enum {
    /* The library's limit. */
    MOST_WORKERS = 1024
};

enum {
    FLAG_FEWEST,
    FLAG_MOST,
    FLAG_DISCOVERY,
    FLAG_COOLDOWN,
    FLAG_RESET_LIMIT
};

static const flag flags[] = {
    [FLAG_FEWEST] = {"--min-num-proc", "--min-np", "N", "Go on with this many (default: -np)"},
    [FLAG_MOST] = {"--max-num-proc", "--max-np", "N", "Grow to this many (default: -np, or any)"},
    [FLAG_DISCOVERY] = {NULL, "--host-discovery-script", "COMMAND",
                        "Prints the hosts; run every second"},
    [FLAG_COOLDOWN] = {NULL, "--blacklist-cooldown-range", "A B",
                       "A failing host rests from A to B s (default 1 300)"},
    [FLAG_RESET_LIMIT] = {NULL, "--reset-limit", "N", "Give up after more failures than this"},
};

static const double usual_cooldown[] = {1, 300};

bool elastic_flag_is(const char *word)
{
    return flag_is_among(flags, COUNT_OF(flags), word);
}

void elastic_flags_print(void)
{
    flags_print_under("Flags for an elastic job", flags, COUNT_OF(flags));
}

static roundel_status read_cooldown(const flag_use *use, char ***words, double *range,
                                    roundel_fault *fault)
{
    if (!parse_seconds(use->value, &range[0]) || !**words || !parse_seconds(**words, &range[1]) ||
        range[0] <= 0 || range[1] < range[0])
        return flag_refuse(use, "two times above zero, the shorter first, such as 10 100", fault);
    ++*words;
    return ROUNDEL_OK;
}

roundel_status elastic_flag_read(char ***words, job_plan *plan, roundel_fault *fault)
{
    flag_use use;

    if (flag_read(flags, COUNT_OF(flags), words, &use, fault) != ROUNDEL_OK)
        return fault->status;
    switch (use.index) {
    case FLAG_FEWEST:
        return flag_integer(&use, 1, MOST_WORKERS, &plan->fewest, fault);
    case FLAG_MOST:
        return flag_integer(&use, 1, MOST_WORKERS, &plan->most, fault);
    case FLAG_DISCOVERY:
        plan->discovery = use.value;
        return parse_is_blank(use.value) ? flag_refuse(&use, "a command", fault) : ROUNDEL_OK;
    case FLAG_COOLDOWN:
        return read_cooldown(&use, words, plan->cooldown, fault);
    default:
        if (flag_integer(&use, 0, INT_MAX - 1, &plan->failure_limit, fault) != ROUNDEL_OK)
            return fault->status;
        plan->failure_limit++;
        return ROUNDEL_OK;
    }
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

    for (int i = 0; i < 2 && plan->cooldown[1] == 0; i++)
        plan->cooldown[i] = usual_cooldown[i];
    plan->first_size = plan->discovery && asked > 0 ? asked : plan->fewest;
    plan->size = plan->most + 1;
    return ROUNDEL_OK;
}
