/* `roundel report` */
#include <stdlib.h>
#include <sys/stat.h>

#include "command.h"
#include "macros.h"
#include "page.h"
#include "terminal.h"
#include "text.h"
#include "trace.h"

static const flag flags[] = {
    {{"--html"}, "FILE", "Also write a page with charts, which works offline"},
    HELP_FLAG,
};

typedef struct wishes {
    const char *trace;
    const char *page;
} wishes;

static roundel_status ask_for_page(const flag_use *use, void *user, roundel_fault *fault)
{
    (void)fault;
    ((wishes *)user)->page = use->value;
    return ROUNDEL_OK;
}

static roundel_status take_trace(char ***words, void *user, roundel_fault *fault)
{
    wishes *out = user;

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

static roundel_status present(const profile *profile, const wishes *wishes, roundel_fault *fault)
{
    summary summary;

    if (profile->count == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s %s", quote(wishes->trace).string,
                    profile->tally->is_cut_short ? "is cut short before anything happened"
                                                 : "is a trace in which nothing happened");
    summarize(profile, &summary);
    terminal_print(&summary);
    return wishes->page != NULL ? page_write(&summary, wishes->page, fault) : ROUNDEL_OK;
}

static roundel_status explain(const wishes *wishes, roundel_fault *fault)
{
    tally tally = {0};
    profile profile = {0};

    if (wishes->page != NULL && are_one_file(wishes->trace, wishes->page))
        return fail(fault, ROUNDEL_ERROR_INVALID, "--html %s would overwrite the trace",
                    quote(wishes->page).string);

    roundel_status status = trace_read(wishes->trace, &tally, fault);
    if (status == ROUNDEL_OK)
        status = profile_init(&profile, &tally) ? present(&profile, wishes, fault)
                                                : fail_no_memory(fault);
    profile_free(&profile);
    tally_free(&tally);
    return status;
}

static int perform(char **words)
{
    roundel_fault fault;
    wishes wishes = {0};
    int status = command_read(&report_command, words, &wishes);

    if (status != GO_ON)
        return status;
    if (wishes.trace == NULL) {
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "no trace: ROUNDEL_TIMELINE=FILE records one");
        return command_refuse(&report_command, &fault);
    }
    if (explain(&wishes, &fault) == ROUNDEL_OK)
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
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, ask_for_page), NULL},
    .examples = examples,
    .take_arguments = take_trace,
    .perform = perform,
};
