/* `roundel report` */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "command.h"
#include "flags.h"
#include "macros.h"
#include "page.h"
#include "terminal.h"
#include "text.h"
#include "trace.h"

enum {
    FLAG_HTML,
    FLAG_HELP
};

static const flag flags[] = {
    [FLAG_HTML] = {NULL, "--html", "FILE", "Also write a page with charts, which works offline"},
    [FLAG_HELP] = HELP_FLAG,
};

typedef struct wishes {
    const char *trace;
    const char *page;
    bool wants_help;
} wishes;

static roundel_status read_wishes(char **words, wishes *out, roundel_fault *fault)
{
    flag_use use;

    while (*words != NULL) {
        if (flag_is_next(words)) {
            if (flag_read(flags, COUNT_OF(flags), &words, &use, fault) != ROUNDEL_OK)
                return fault->status;
            out->wants_help |= use.index == FLAG_HELP;
            if (use.index == FLAG_HTML)
                out->page = use.value;
        } else if (out->trace == NULL) {
            out->trace = *words++;
        } else {
            return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s: expected one trace",
                        quote(*words).string);
        }
    }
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

int report_command(char **words)
{
    roundel_fault fault;
    wishes wishes = {0};

    if (read_wishes(words, &wishes, &fault) != ROUNDEL_OK)
        return refuse_usage("roundel report", &fault);
    if (wishes.wants_help) {
        puts("Usage: roundel report [FLAG...] TRACE\n\n"
             "Says where a step's time goes, what holds the job up, and what a remedy could gain.\n"
             "ROUNDEL_TIMELINE=FILE records a trace.");
        flags_print(flags, COUNT_OF(flags));
        return EXIT_SUCCESS;
    }
    if (wishes.trace == NULL) {
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "no trace: ROUNDEL_TIMELINE=FILE records one");
        return refuse_usage("roundel report", &fault);
    }
    if (explain(&wishes, &fault) == ROUNDEL_OK)
        return EXIT_SUCCESS;
    complain("%s", fault.message);
    return EXIT_FAILURE;
}
