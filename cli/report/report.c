/* `roundel report` */
#include <stdlib.h>
#include <sys/stat.h>

#include "command.h"
#include "macros.h"
#include "page.h"
#include "terminal.h"
#include "text.h"

static const flag flags[] = {
    {{"--html"}, "FILE", "Also write a page with charts, which works offline"},
    HELP_FLAG,
};

typedef struct arguments {
    const char *trace;
    const char *page;
} arguments;

static roundel_status set_page(const flag_use *use, void *user, roundel_fault *fault)
{
    (void)fault;
    ((arguments *)user)->page = use->value;
    return ROUNDEL_OK;
}

static roundel_status take_trace(char ***words, void *user, roundel_fault *fault)
{
    arguments *out = user;

    if (out->trace != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s: expected one trace",
                    quote(**words).string);
    out->trace = *(*words)++;
    return ROUNDEL_OK;
}

static bool are_one_file(const char *path, const char *other_path)
{
    struct stat one;
    struct stat other;

    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static roundel_status present(const profile *profile, const arguments *args, roundel_fault *fault)
{
    summary summary;

    if (profile->count == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s %s", quote(args->trace).string,
                    profile->totals->is_cut_short ? "is cut short before anything happened"
                                                  : "is a trace in which nothing happened");
    summarize(profile, &summary);
    terminal_print(&summary);
    return args->page != NULL ? page_write(&summary, args->page, fault) : ROUNDEL_OK;
}

static roundel_status explain(const arguments *args, roundel_fault *fault)
{
    trace trace = {0};
    totals totals = {0};
    profile profile = {0};

    if (args->page != NULL && are_one_file(args->trace, args->page))
        return fail(fault, ROUNDEL_ERROR_INVALID, "--html %s would overwrite the trace",
                    quote(args->page).string);

    roundel_status status = trace_read(args->trace, &trace, fault);
    if (status == ROUNDEL_OK)
        status = totals_compute(&trace, &totals, fault);
    if (status == ROUNDEL_OK)
        status = profile_init(&profile, &totals) ? present(&profile, args, fault)
                                                 : fail_no_memory(fault);
    profile_free(&profile);
    totals_free(&totals);
    trace_free(&trace);
    return status;
}

static int perform(char **words)
{
    roundel_fault fault;
    arguments args = {0};
    int status = command_read(&report_command, words, &args);

    if (status != GO_ON)
        return status;
    if (args.trace == NULL) {
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "no trace: ROUNDEL_TIMELINE=FILE records one");
        return command_refuse(&report_command, &fault);
    }
    if (explain(&args, &fault) == ROUNDEL_OK)
        return EXIT_SUCCESS;
    complain("%s", fault.message);
    return EXIT_FAILURE;
}

static const example examples[] = {
    {"Record a trace", "ROUNDEL_TIMELINE=trace.json roundel bench --model small -np 2"},
    {"Explain it, here and in a page", "roundel report --html report.html trace.json"},
    {0},
};

const command report_command = {
    .name = "report",
    .summary = "Explain from a timeline why training is slow",
    .usage = "roundel report [FLAG...] TRACE",
    .description = "Says where a step's time goes, what holds the job up, and what a remedy could "
                   "gain. ROUNDEL_TIMELINE=FILE records a trace.",
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, set_page), NULL},
    .examples = examples,
    .take_arguments = take_trace,
    .perform = perform,
};
