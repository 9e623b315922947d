/* `roundel status` */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "command.h"
#include "macros.h"
#include "parse.h"
#include "prometheus.h"
#include "text.h"

enum {
    FORMAT_VERSION = 1,
    /* In a larger job, neighbouring ranks that stand alike share a row. */
    MOST_SEPARATE_ROWS = 16
};

enum {
    FLAG_JSON,
    FLAG_PROMETHEUS,
    FLAG_ALL
};

static const flag flags[] = {
    [FLAG_JSON] = {{"--json"}, NULL, "Print JSON instead of the table"},
    [FLAG_PROMETHEUS] = {{"--prometheus"},
                         NULL,
                         "Print metrics in Prometheus's text format instead"},
    [FLAG_ALL] = {{"-a", "--all"}, NULL, "Give every rank a row, also in a large job"},
    HELP_FLAG,
};

typedef struct arguments {
    bool given[COUNT_OF(flags)];
    int process;
} arguments;

static const json_t *first_in(const json_t *rank, const char *key)
{
    return json_array_get(json_object_get(rank, key), 0);
}

static bool stand_alike(const json_t *a, const json_t *b)
{
    return strcmp(string_in(a, "state"), string_in(b, "state")) == 0 &&
           number_in(a, "operations") == number_in(b, "operations") &&
           strcmp(string_in(first_in(a, "waits_for"), "operation"),
                  string_in(first_in(b, "waits_for"), "operation")) == 0;
}

/* The library escapes names, but an answer may be forged by whoever made the socket. */
static void print_plainly(const char *string, int width)
{
    for (; *string != '\0'; string++, width--)
        putchar((unsigned char)*string < ' ' || *string == 0x7f ? '?' : *string);
    printf("%*s", MAX(width, 0), "");
}

static void print_operations(const json_t *rank)
{
    const json_t *wait = first_in(rank, "waits_for");
    const char *last = json_string_value(first_in(rank, "last_operations"));

    if (wait != NULL) {
        printf("waits for ");
        print_plainly(string_in(wait, "operation"), 0);
        printf(" (%.0f s)", json_number_value(json_object_get(wait, "seconds")));
        if (number_in(rank, "pending") > 1)
            printf(" and %lld more", number_in(rank, "pending") - 1);
    }
    if (last != NULL) {
        printf("%slast did ", wait != NULL ? "; " : "");
        print_plainly(last, 0);
    }
}

static void print_row(const json_t *first, const json_t *last)
{
    bool is_one_host = strcmp(string_in(first, "host"), string_in(last, "host")) == 0;
    char ranks[32];
    char process[32] = "-";

    (void)snprintf(ranks, sizeof ranks, first == last ? "%lld" : "%lld-%lld",
                   number_in(first, "rank"), number_in(last, "rank"));
    if (first == last && number_in(first, "pid") > 0)
        (void)snprintf(process, sizeof process, "%lld", number_in(first, "pid"));
    printf("%-11s ", ranks);
    print_plainly(is_one_host ? string_in(first, "host") : "several", 16);
    printf(" %8s ", process);
    print_plainly(string_in(first, "state"), 8);
    printf(" %10lld  ", number_in(first, "operations"));
    print_operations(first);
    putchar('\n');
}

static void print_job(const json_t *job, bool wants_all)
{
    const json_t *ranks = json_object_get(job, "ranks");
    size_t count = json_array_size(ranks);
    bool folds = !wants_all && count > MOST_SEPARATE_ROWS;

    if (count == 0) {
        printf("Job %lld: %s\n", number_in(job, "pid"), string_in(job, "error"));
        return;
    }
    printf("Job %lld, with %zu rank%s\n", number_in(job, "pid"), count, count == 1 ? "" : "s");
    printf("%-11s %-16s %8s %-8s %10s\n", "RANK", "HOST", "PID", "STATE", "DONE");
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (folds && end < count &&
               stand_alike(json_array_get(ranks, first), json_array_get(ranks, end)))
            end++;
        print_row(json_array_get(ranks, first), json_array_get(ranks, end - 1));
    }
}

static int print_jobs(json_t *jobs, const arguments *arguments)
{
    bool all_answered = json_array_size(jobs) > 0;
    json_t *whole = json_pack("{sisO}", "format_version", FORMAT_VERSION, "jobs", jobs);

    if (arguments->given[FLAG_JSON] &&
        json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10)) == 0)
        putchar('\n');
    json_decref(whole);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        all_answered &= json_is_null(json_object_get(json_array_get(jobs, i), "error"));
        if (arguments->given[FLAG_JSON])
            continue;
        printf("%s", i > 0 ? "\n" : "");
        print_job(json_array_get(jobs, i), arguments->given[FLAG_ALL]);
    }
    if (json_array_size(jobs) == 0)
        complain("no job of yours has %s; run this where rank 0 runs",
                 arguments->process != 0 ? "that process as its rank 0"
                                         : "its rank 0 on this host");
    return all_answered ? EXIT_SUCCESS : EXIT_FAILURE;
}

static roundel_status apply(const flag_use *use, void *user, roundel_fault *fault)
{
    bool *given = ((arguments *)user)->given;

    given[use->index] = true;
    if (given[FLAG_JSON] && given[FLAG_PROMETHEUS])
        return fail(fault, ROUNDEL_ERROR_INVALID, "--json does not go with --prometheus");
    return ROUNDEL_OK;
}

static roundel_status take_process(char ***words, void *user, roundel_fault *fault)
{
    const char *word = *(*words)++;
    arguments *out = user;
    int64_t process;

    if (out->process != 0 || !parse_integer(word, 1, INT_MAX, &process))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "unexpected argument %s: expected at most one process id", quote(word).string);
    out->process = (int)process;
    return ROUNDEL_OK;
}

static int perform(char **words)
{
    roundel_fault fault = {ROUNDEL_ERROR_NO_MEMORY, "out of memory"};
    arguments arguments = {0};
    int status = command_read(&status_command, words, &arguments);

    if (status != GO_ON)
        return status;

    json_t *jobs = status_query_jobs(arguments.process, &fault);
    if (jobs == NULL) {
        complain("%s", fault.message);
        return EXIT_FAILURE;
    }
    /* To a monitor, no job or a frozen one is a result like any other. */
    status = EXIT_SUCCESS;
    if (arguments.given[FLAG_PROMETHEUS])
        prometheus_print(jobs);
    else
        status = print_jobs(jobs, &arguments);
    json_decref(jobs);
    return status;
}

static const example examples[] = {
    {"Find the rank that the others wait for", "roundel status"},
    {"Keep the answer for a script", "roundel status --json > status.json"},
    {"Print the counters for a monitor", "roundel status --prometheus"},
    {0},
};

const command status_command = {
    .name = "status",
    .summary = "Show what each rank of a running job waits for",
    .usage = "roundel status [FLAG...] [PID]",
    .description = "Asks your running jobs what each rank waits for, and what it did last. Run it "
                   "on rank 0's host. PID picks the job with that process as its rank 0.",
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, apply), NULL},
    .examples = examples,
    .take_arguments = take_process,
    .perform = perform,
};
