/* `roundel run` */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "elastic_flags.h"
#include "environment.h"
#include "hostfile.h"
#include "ignored_flags.h"
#include "macros.h"
#include "option_flags.h"
#include "parse.h"
#include "supervisor.h"
#include "text.h"
#include "values.h"

enum {
    FLAG_RANKS,
    FLAG_HOSTS,
    FLAG_HOSTFILE,
    FLAG_SERVERS,
    FLAG_EXPORT,
    FLAG_PORT,
    FLAG_IDENTITY,
    FLAG_REMOTE_SHELL,
    FLAG_LOGS,
    FLAG_BIND,
    FLAG_GRACE,
    FLAG_VERBOSE,
    FLAG_CHECK_BUILD
};

static const flag flags[] = {
    [FLAG_RANKS] = {{"-np", "--num-proc"},
                    "N",
                    "How many ranks to start (default: the hosts' slots)"},
    [FLAG_HOSTS] = {{"-H", "--hosts"},
                    "HOST:SLOTS,...",
                    "Where to start them (default: this host)"},
    [FLAG_HOSTFILE] = {{"-hostfile", "--hostfile"},
                       "FILE",
                       "The same from a file, with a host on each line"},
    [FLAG_SERVERS] = {{"--servers"}, "HOST,...", "Start a reduction server on each of these hosts"},
    [FLAG_EXPORT] = {{"-x", "--export"},
                     "NAME[=VALUE]",
                     "Give other hosts this variable; * matches several"},
    [FLAG_PORT] = {{"-p", "--ssh-port"}, "PORT", "The port of the hosts' ssh servers"},
    [FLAG_IDENTITY] = {{"-i", "--ssh-identity-file"}, "FILE", "The private key for ssh"},
    [FLAG_REMOTE_SHELL] = {{"--remote-shell"}, "COMMAND", "What to run instead of ssh"},
    [FLAG_LOGS] = {{"--output-filename"}, "FOLDER", "Also write FOLDER/rank.N/stdout and stderr"},
    [FLAG_BIND] = {{"--bind"}, NULL, "Give each rank cores of its own"},
    [FLAG_GRACE] = {{"--grace"}, "SECONDS", "How long ranks get to save and exit (default: 30)"},
    [FLAG_VERBOSE] = {{"--verbose"}, NULL, "Say where the ranks run and meet"},
    [FLAG_CHECK_BUILD] = {{"-cb", "--check-build"}, NULL, "Start nothing, and do as roundel info"},
    HELP_FLAG,
};

enum {
    FEWEST_SERVED_HOSTS = 3
};

/* This is far beyond any use, and small enough for a timer's milliseconds. */
static const double max_grace = 1e9;
/* This spans a few heartbeats, so that one late heartbeat does not lose a host. */
static const double min_silence_timeout = 2;

static roundel_status add_export(const flag_use *use, job_spec *spec, roundel_fault *fault)
{
    size_t length = strcspn(use->value, "=");
    char *name = length > 0 ? strndup(use->value, length) : NULL;

    if (length == 0)
        return value_refuse(use, "NAME or NAME=VALUE", fault);
    if (!name || !array_push(&spec->exports, name)) {
        free(name);
        return fail_no_memory(fault);
    }
    if (use->value[length] == '=' && setenv(name, use->value + length + 1, 1) != 0)
        return fail_errno(fault, "cannot set %s", quote(name).string);
    if (!getenv(name) && !strpbrk(name, "*?["))
        complain("note: %s names %s, which is not set", use->name, quote(name).string);
    return ROUNDEL_OK;
}

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    job_spec *spec = args;
    int port;

    switch (use->index) {
    case FLAG_RANKS:
        return value_integer(use, 1, ROUNDEL_MAX_RANKS, &spec->size, fault);
    case FLAG_HOSTS:
        return hostfile_parse_list(&spec->hosts, "-H", use->value, fault);
    case FLAG_HOSTFILE:
        return hostfile_read(&spec->hosts, use->value, fault);
    case FLAG_SERVERS:
        return hostfile_parse_list(&spec->servers, "--servers", use->value, fault);
    case FLAG_EXPORT:
        return add_export(use, spec, fault);
    case FLAG_PORT:
        spec->ssh_port = use->value;
        return value_integer(use, 1, MAX_PORT, &port, fault);
    case FLAG_IDENTITY:
        spec->ssh_identity = use->value;
        return access(use->value, R_OK) == 0
                   ? ROUNDEL_OK
                   : fail_errno(fault, "%s %s", use->name, quote(use->value).string);
    case FLAG_REMOTE_SHELL:
        return value_text(use, "a command", &spec->remote_shell, fault);
    case FLAG_LOGS:
        return value_text(use, "a folder", &spec->log_folder, fault);
    case FLAG_GRACE:
        return parse_seconds(use->value, &spec->grace) && spec->grace <= max_grace
                   ? ROUNDEL_OK
                   : value_refuse(use, "a time such as 10, 0.5 or 2min", fault);
    case FLAG_BIND:
        spec->binds = true;
        return ROUNDEL_OK;
    case FLAG_VERBOSE:
        spec->is_verbose = true;
        return ROUNDEL_OK;
    default:
        spec->wants_info = true;
        return ROUNDEL_OK;
    }
}

/* What follows the command's first word is its own, flags or not. */
static roundel_status take_command(char ***words, void *args, roundel_fault *fault)
{
    (void)fault;
    ((job_spec *)args)->command = *words;
    while (**words)
        ++*words;
    return ROUNDEL_OK;
}

static roundel_status read_seconds(const char *option, double *out, roundel_fault *fault)
{
    option_value seconds;

    if (value_of_option(option, &seconds, fault) != ROUNDEL_OK)
        return fault->status;
    *out = strtod(seconds.string, NULL);
    return ROUNDEL_OK;
}

static roundel_status place_servers(job_spec *spec, roundel_fault *fault)
{
    host_list *list = &spec->servers;
    int count = 0;

    if (list->count == 0)
        return ROUNDEL_OK;
    if (job_is_elastic(spec))
        return fail(fault, ROUNDEL_ERROR_INVALID, "an elastic job cannot have --servers");
    if (spec->hosts.count < FEWEST_SERVED_HOSTS)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "--servers helps only a job whose ranks are on %d or more hosts",
                    FEWEST_SERVED_HOSTS);
    if (hosts_place_ranks(list, &count, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < list->count; i++)
        list->items[i].first_rank += spec->size;
    return export_number("ROUNDEL_SERVERS", count)
               ? ROUNDEL_OK
               : fail_errno(fault, "cannot set the environment");
}

/* The launcher waits twice as long as the ranks for a silent host, so that they notice it first and
 * can say what they were doing. */
static roundel_status complete(job_spec *spec, roundel_fault *fault)
{
    bool is_elastic = job_is_elastic(spec);

    if (spec->size == 0 && spec->hosts.count == 0 && !is_elastic)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-np must say how many ranks to start");
    if (!spec->command)
        return fail(fault, ROUNDEL_ERROR_INVALID, "no command to run");
    elastic_flags_note_unused(spec);
    if (spec->hosts.count == 0 && !is_elastic)
        return ROUNDEL_OK;
    if (read_seconds("ROUNDEL_START_TIMEOUT", &spec->start_timeout, fault) != ROUNDEL_OK ||
        read_seconds("ROUNDEL_TIMEOUT", &spec->silence_timeout, fault) != ROUNDEL_OK)
        return fault->status;
    spec->silence_timeout = MAX(2 * spec->silence_timeout, min_silence_timeout);
    if (is_elastic)
        return elastic_flags_complete(spec, fault);
    return hosts_place_ranks(&spec->hosts, &spec->size, fault);
}

static int read_and_launch(char **words, job_spec *spec)
{
    roundel_fault fault;
    int status = command_read(&run_command, words, spec);

    if (status != GO_ON)
        return status;
    if (spec->wants_info)
        return info_command.perform((char *[]){NULL});
    return complete(spec, &fault) == ROUNDEL_OK && place_servers(spec, &fault) == ROUNDEL_OK
               ? supervisor_run(spec)
               : command_refuse(&run_command, &fault);
}

/* Looking up the hosts can take seconds. The supervisor gets these once it has started. */
static void hold_user_signals(void)
{
    sigset_t held;

    sigemptyset(&held);
    sigaddset(&held, SIGUSR1);
    sigaddset(&held, SIGUSR2);
    /* It fails only for a bad first argument. */
    (void)sigprocmask(SIG_BLOCK, &held, NULL);
}

static int perform(char **words)
{
    hold_user_signals();

    job_spec spec = {.grace = DEFAULT_GRACE_SECONDS, .tags_stdout = true};
    int status = read_and_launch(words, &spec);

    for (size_t i = 0; i < spec.exports.count; i++)
        free(spec.exports.items[i]);
    free(spec.exports.items);
    free(spec.hosts.items);
    free(spec.servers.items);
    return status;
}

static const example examples[] = {
    {"Three ranks on this host", "roundel run -np 3 sh -c 'echo \"rank $RANK of $WORLD_SIZE\"'"},
    {"Four ranks on the hosts that a file lists",
     "roundel run -np 4 --hostfile hosts.txt python3 train.py"},
    {"An elastic job, on whichever hosts a script lists at the moment",
     "roundel run --min-np 2 --host-discovery-script ./hosts python3 train.py"},
    {0},
};

const command run_command = {
    .name = "run",
    .summary = "Start the ranks of a job, here or on other hosts",
    .usage = "roundel run -np N [-H HOST:SLOTS,...] [FLAG...] COMMAND [ARGUMENT...]",
    .description =
        "Starts N copies of COMMAND, here or over ssh, and tags their output by rank. When one "
        "fails, the others are stopped after the grace period, and its exit status becomes the "
        "job's. Each rank gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and "
        "MASTER_PORT.\n"
        "With --min-np, --max-np or --host-discovery-script, the job is elastic: it goes on "
        "without a rank that fails, and takes in new ones.",
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, apply), &elastic_flags,
                                          &option_flags, &ignored_flags, NULL},
    .examples = examples,
    .take_arguments = take_command,
    .perform = perform,
};
