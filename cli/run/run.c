/* `roundel run` */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "aliases.h"
#include "command.h"
#include "elastic_flags.h"
#include "macros.h"
#include "option_flags.h"
#include "parse.h"
#include "plan.h"
#include "text.h"

enum {
    FLAG_RANKS,
    FLAG_HOSTS,
    FLAG_HOSTFILE,
    FLAG_EXPORT,
    FLAG_PORT,
    FLAG_IDENTITY,
    FLAG_REMOTE_SHELL,
    FLAG_LOGS,
    FLAG_BIND,
    FLAG_GRACE,
    FLAG_VERBOSE,
    FLAG_CHECK_BUILD,
    FLAG_HELP,
    NO_FLAG
};

static const flag flags[] = {
    [FLAG_RANKS] = {"-np", "--num-proc", "N",
                    "How many ranks to start (default: the hosts' slots)"},
    [FLAG_HOSTS] = {"-H", "--hosts", "HOST:SLOTS,...", "Where to start them (default: here)"},
    [FLAG_HOSTFILE] = {"-hostfile", "--hostfile", "FILE", "The same, with a host on each line"},
    [FLAG_EXPORT] = {"-x", "--export", "NAME[=VALUE]",
                     "Give other hosts this variable; * matches several"},
    [FLAG_PORT] = {"-p", "--ssh-port", "PORT", "The port of the hosts' ssh servers"},
    [FLAG_IDENTITY] = {"-i", "--ssh-identity-file", "FILE", "The private key for ssh"},
    [FLAG_REMOTE_SHELL] = {NULL, "--remote-shell", "COMMAND", "What to run instead of ssh"},
    [FLAG_LOGS] = {NULL, "--output-filename", "FOLDER",
                   "Also write FOLDER/rank.N/stdout and stderr"},
    [FLAG_BIND] = {NULL, "--bind", NULL, "Give each rank cores of its own"},
    [FLAG_GRACE] = {NULL, "--grace", "SECONDS",
                    "How long ranks get to stop before SIGKILL (default 3)"},
    [FLAG_VERBOSE] = {NULL, "--verbose", NULL, "Say where the ranks run and meet"},
    [FLAG_CHECK_BUILD] = {"-cb", "--check-build", NULL, "Do as `roundel info`"},
    [FLAG_HELP] = HELP_FLAG,
};

/* Far beyond any use, and small enough for a timer's milliseconds. */
static const double longest_grace = 1e9;
/* A few ticks, so that one which comes late loses no host. */
static const double least_patience = 2;

static int print_help(void)
{
    puts("Usage: roundel run -np N [-H HOST:SLOTS,...] [FLAG...] [--] COMMAND [ARGUMENT...]\n\n"
         "Starts N copies of COMMAND, here or over ssh, and tags their output by rank. When one\n"
         "fails, the others are stopped and its exit status becomes the job's. Each rank gets "
         "RANK,\n"
         "WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT.\n\n"
         "Example: roundel run -np 8 -H node1:4,node2:4 python3 train.py");
    flags_print(flags, COUNT_OF(flags));
    elastic_flags_print();
    option_flags_print();
    return EXIT_SUCCESS;
}

static roundel_status add_export(const flag_use *use, job_plan *plan, roundel_fault *fault)
{
    size_t length = strcspn(use->value, "=");
    char *name = length > 0 ? strndup(use->value, length) : NULL;

    if (length == 0)
        return flag_refuse(use, "NAME or NAME=VALUE", fault);
    if (!name || !array_push(&plan->exports, name)) {
        free(name);
        return fail_no_memory(fault);
    }
    if (use->value[length] == '=' && setenv(name, use->value + length + 1, 1) != 0)
        return fail_errno(fault, "cannot set %s", quote(name).string);
    if (!getenv(name) && !strpbrk(name, "*?["))
        complain("note: %s names %s, which is not set", use->name, quote(name).string);
    return ROUNDEL_OK;
}

static roundel_status apply(const flag_use *use, job_plan *plan, roundel_fault *fault)
{
    int port;

    switch (use->index) {
    case FLAG_RANKS:
        return flag_integer(use, 1, ROUNDEL_MAX_RANKS, &plan->size, fault);
    case FLAG_HOSTS:
        return hosts_read_list(&plan->hosts, use->value, fault);
    case FLAG_HOSTFILE:
        return hosts_read_file(&plan->hosts, use->value, fault);
    case FLAG_EXPORT:
        return add_export(use, plan, fault);
    case FLAG_PORT:
        plan->ssh_port = use->value;
        return flag_integer(use, 1, MAX_PORT, &port, fault);
    case FLAG_IDENTITY:
        plan->ssh_identity = use->value;
        return access(use->value, R_OK) == 0
                   ? ROUNDEL_OK
                   : fail_errno(fault, "%s %s", use->name, quote(use->value).string);
    case FLAG_REMOTE_SHELL:
        plan->remote_shell = use->value;
        return parse_is_blank(use->value) ? flag_refuse(use, "a command", fault) : ROUNDEL_OK;
    case FLAG_LOGS:
        plan->log_folder = use->value;
        return parse_is_blank(use->value) ? flag_refuse(use, "a folder", fault) : ROUNDEL_OK;
    case FLAG_GRACE:
        return parse_seconds(use->value, &plan->grace) && plan->grace <= longest_grace
                   ? ROUNDEL_OK
                   : flag_refuse(use, "a time such as 10, 0.5 or 2min", fault);
    default:
        plan->binds |= use->index == FLAG_BIND;
        plan->is_verbose |= use->index == FLAG_VERBOSE;
        return ROUNDEL_OK;
    }
}

/* `*instead` becomes a flag that asks for something other than a job, if there is one. */
static roundel_status read_flags(char ***words, job_plan *plan, size_t *instead,
                                 roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    while (status == ROUNDEL_OK && *instead == NO_FLAG && flag_is_next(*words)) {
        flag_use use;

        if (strcmp(**words, "--") == 0) {
            ++*words;
            break;
        }
        if (strcmp(**words, "-n") == 0)
            return fail(fault, ROUNDEL_ERROR_INVALID, "unknown flag \"-n\"; did you mean -np?");
        if (elastic_flag_is(**words))
            status = elastic_flag_read(words, plan, fault);
        else if (!flag_is_among(flags, COUNT_OF(flags), **words))
            status = option_flag_read(words, fault);
        else if (flag_read(flags, COUNT_OF(flags), words, &use, fault) != ROUNDEL_OK)
            status = fault->status;
        else if (use.index == FLAG_HELP || use.index == FLAG_CHECK_BUILD)
            *instead = use.index;
        else
            status = apply(&use, plan, fault);
    }
    return status;
}

static roundel_status read_seconds(const char *option, const char *fallback, double *out,
                                   roundel_fault *fault)
{
    setting given = setting_for(option);

    if (parse_seconds(given.value ? given.value : fallback, out) && *out > 0)
        return ROUNDEL_OK;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "%s=%s: expected a time above zero, such as 30 or 5min", given.variable,
                quote(given.value).string);
}

/* The ranks notice a lost host first, and can say what they were doing. */
static roundel_status complete(job_plan *plan, char **command, roundel_fault *fault)
{
    bool is_elastic = plan_asks_to_be_elastic(plan);

    plan->command = command;
    if (plan->size == 0 && plan->hosts.count == 0 && !is_elastic)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-np must say how many ranks to start");
    if (!*command)
        return fail(fault, ROUNDEL_ERROR_INVALID, "no command to run");
    if (plan->hosts.count == 0 && !is_elastic)
        return ROUNDEL_OK;
    if (read_seconds("ROUNDEL_START_TIMEOUT", DEFAULT_START_TIMEOUT, &plan->start_timeout, fault) !=
            ROUNDEL_OK ||
        read_seconds("ROUNDEL_TIMEOUT", DEFAULT_TIMEOUT, &plan->patience, fault) != ROUNDEL_OK)
        return fault->status;
    plan->patience = MAX(2 * plan->patience, least_patience);
    if (is_elastic)
        return elastic_flags_complete(plan, fault);
    return hosts_place_ranks(&plan->hosts, &plan->size, fault);
}

static int perform(char **words, job_plan *plan)
{
    size_t instead = NO_FLAG;
    roundel_fault fault;

    if (read_flags(&words, plan, &instead, &fault) != ROUNDEL_OK ||
        (instead == NO_FLAG && complete(plan, words, &fault) != ROUNDEL_OK))
        return refuse_usage("roundel run", &fault);
    if (instead == NO_FLAG)
        return launch(plan);
    return instead == FLAG_HELP ? print_help() : info_command((char *[]){NULL});
}

int run_command(char **words)
{
    job_plan plan = {.grace = DEFAULT_GRACE_SECONDS, .tags_stdout = true};
    int status = perform(words, &plan);

    for (size_t i = 0; i < plan.exports.count; i++)
        free(plan.exports.items[i]);
    free(plan.exports.items);
    free(plan.hosts.items);
    return status;
}
