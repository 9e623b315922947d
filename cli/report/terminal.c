#include "terminal.h"

#include <math.h>
#include <stdio.h>

#include "macros.h"
#include "text.h"
#include "wrap.h"

enum {
    LABEL_COLUMNS = 14,
    BAR_COLUMNS = 20,
    SHOWN_TENSORS = 3
};

/* The label hangs in an indent of `indent` columns, and the words wrap beside it. */
static void print_wrapped(const char *label, int indent, const char *words)
{
    printf("%-*s", indent, label);
    wrap_add_paragraph(&(line_wrapper){indent, indent}, words);
}

static void print_waited_for(const profile *profile)
{
    char label[32];
    text out = TEXT_IN(label);
    double time = profile->most_awaited->awaited;

    text_add(&out, "for rank %d", profile->most_awaited->rank);
    printf("    %-21s %8s %3.0f%%\n", label, format_time(time).string,
           100 * fraction(time, wall_time(&profile->mean)));
}

static void print_parts(const profile *profile)
{
    static const char bar[BAR_COLUMNS + 1] = "####################";

    printf("%39s %34s\n", "mean of ranks", "slowest rank");
    for (int part = 0; part < profile->part_count; part++) {
        double share = fraction(profile->mean.of[part], wall_time(&profile->mean));

        printf("  %-23s %8s %3.0f%% %-*.*s %13s\n", part_names[part],
               format_time(profile->mean.of[part]).string, 100 * share, BAR_COLUMNS,
               (int)lround(share * BAR_COLUMNS), bar,
               format_time(profile->slowest->step.of[part]).string);
        if (part == WAITING && profile->most_awaited != NULL)
            print_waited_for(profile);
    }
}

static void print_tensors(const totals *totals)
{
    for (size_t i = 0; i < MIN(totals->tensors.count, SHOWN_TENSORS); i++) {
        const tensor *each = &totals->tensors.items[i];

        printf("%-*s\"%s\": %s, %.0f%% of all bytes\n", LABEL_COLUMNS, i == 0 ? "Heaviest" : "",
               escape_name(&each->name).string, format_bytes(each->bytes / each->count).string,
               100 * each->bytes / totals->operation_bytes);
    }
}

void terminal_print(const summary *summary)
{
    printf("%s\n\n", summary->heading);
    print_parts(summary->profile);
    putchar('\n');
    for (int i = 0; i < FACT_COUNT; i++) {
        char line[sizeof(fact)];
        text out = TEXT_IN(line);

        text_add(&out, "%s: %s", summary->facts[i].value, summary->facts[i].detail);
        print_wrapped(summary->facts[i].label, LABEL_COLUMNS, line);
    }
    print_tensors(summary->profile->totals);
    for (int i = 0; i < summary->caveat_count; i++)
        print_wrapped("Note", LABEL_COLUMNS, summary->caveats[i]);
    for (int i = 0; i < summary->verdicts.count; i++) {
        const verdict *each = &summary->verdicts.items[i];

        printf("\n%s.\n", each->title);
        print_wrapped("", 2, each->advice);
        if (each->gain_text[0] != '\0')
            print_wrapped("", 2, each->gain_text);
    }
}
