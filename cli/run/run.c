/* `roundel run` */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <roundel/roundel.h>

#include "command.h"
#include "flags.h"
#include "launch.h"
#include "macros.h"
#include "parse.h"

enum {
    FLAG_RANKS,
    FLAG_GRACE,
    FLAG_HELP
};

static const flag flags[] = {
    [FLAG_RANKS] = {"-np", "--num-proc", "N", "How many ranks to start"},
    [FLAG_GRACE] = {NULL, "--grace", "SECONDS",
                    "How long ranks get to stop before SIGKILL (default 3)"},
    [FLAG_HELP] = HELP_FLAG,
};

/* Far beyond any use, and small enough for a timer's milliseconds. */
static const double longest_grace = 1e9;

static int print_help(void)
{
    puts("Usage: roundel run -np N [FLAG...] [--] COMMAND [ARGUMENT...]\n\n"
         "Starts N copies of COMMAND on this host, and tags their output by rank. When one fails,\n"
         "the others are stopped and its exit status becomes the job's. Each rank gets RANK,\n"
         "WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT.");
    flags_print(flags, COUNT_OF(flags));
    return EXIT_SUCCESS;
}

static roundel_status apply(const flag_use *use, job_plan *plan, roundel_fault *fault)
{
    if (use->index == FLAG_RANKS)
        return flag_integer(use, 1, ROUNDEL_MAX_RANKS, &plan->size, fault);
    if (!parse_seconds(use->value, &plan->grace) || plan->grace > longest_grace)
        return flag_refuse(use, "a time such as 10, 0.5 or 2min", fault);
    return ROUNDEL_OK;
}

static roundel_status read_plan(char **words, job_plan *plan, bool *wants_help,
                                roundel_fault *fault)
{
    while (flag_is_next(words)) {
        flag_use use;

        if (strcmp(*words, "--") == 0) {
            words++;
            break;
        }
        if (strcmp(*words, "-n") == 0)
            return fail(fault, ROUNDEL_ERROR_INVALID, "unknown flag \"-n\"; did you mean -np?");
        if (flag_read(flags, COUNT_OF(flags), &words, &use, fault) != ROUNDEL_OK)
            return fault->status;
        *wants_help = use.index == FLAG_HELP;
        if (*wants_help)
            return ROUNDEL_OK;
        if (apply(&use, plan, fault) != ROUNDEL_OK)
            return fault->status;
    }
    if (plan->size == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-np must say how many ranks to start");
    if (!*words)
        return fail(fault, ROUNDEL_ERROR_INVALID, "no command to run");
    plan->command = words;
    return ROUNDEL_OK;
}

int run_command(char **words)
{
    job_plan plan = {.grace = DEFAULT_GRACE_SECONDS, .tags_stdout = true};
    bool wants_help = false;
    roundel_fault fault;

    if (read_plan(words, &plan, &wants_help, &fault) != ROUNDEL_OK)
        return refuse_usage("roundel run", &fault);
    return wants_help ? print_help() : launch(&plan);
}
