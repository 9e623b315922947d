#include "help.h"

#include <stdio.h>
#include <string.h>

#include "text.h"
#include "wrap.h"

enum {
    TERM_COLUMN = 2,
    MEANING_COLUMN = 28,
    /* Two spaces part a term from its meaning, because one could be a part of the term. */
    MIN_GAP = 2
};

void help_print_heading(const char *heading)
{
    printf("\n%s:\n", heading);
}

void help_print_entry(const char *term, const char *meaning)
{
    line_wrapper out = {MEANING_COLUMN, TERM_COLUMN + (int)strlen(term)};

    printf("%*s%s", TERM_COLUMN, "", term);
    if (out.column + MIN_GAP > MEANING_COLUMN)
        wrap_end_line(&out);
    wrap_add_paragraph(&out, meaning);
}

void help_print_names(const char *heading, name_at *names)
{
    help_print_heading(heading);
    wrap_add_paragraph(&(line_wrapper){.indent = TERM_COLUMN}, names_join(names).string);
}

static void print_flag(const flag *entry)
{
    char buffer[WRAP_WIDTH];
    text term = TEXT_IN(buffer);

    for (int i = 0; i < MAX_FLAG_NAMES && entry->names[i]; i++)
        text_add(&term, "%s%s", i > 0 ? ", " : "", entry->names[i]);
    if (entry->placeholder)
        text_add(&term, " %s", entry->placeholder);
    help_print_entry(buffer, entry->help);
}

static void add_flag_briefly(line_wrapper *out, const flag *entry, bool is_last)
{
    for (int i = 0; i < MAX_FLAG_NAMES && entry->names[i]; i++) {
        bool has_more = !is_last || (i + 1 < MAX_FLAG_NAMES && entry->names[i + 1]);
        char buffer[WRAP_WIDTH];
        text piece = TEXT_IN(buffer);

        text_add(&piece, "%s", entry->names[i]);
        if (entry->placeholder)
            text_add(&piece, " %s", entry->placeholder);
        text_add(&piece, "%s", has_more ? "," : "");
        wrap_add_piece(out, buffer, (int)piece.length);
    }
}

static void print_group(const flag_group *group)
{
    line_wrapper brief = {.indent = TERM_COLUMN};

    help_print_heading(group->heading);
    for (size_t i = 0; i < group->count; i++) {
        if (group->is_brief)
            add_flag_briefly(&brief, &group->flags[i], i + 1 == group->count);
        else
            print_flag(&group->flags[i]);
    }
    if (group->is_brief)
        wrap_end_line(&brief);
}

static void print_usage(const char *forms)
{
    for (const char *label = "Usage:"; *forms != '\0'; label = "      ") {
        size_t length = strcspn(forms, "\n");

        printf("%s %.*s\n", label, (int)length, forms);
        forms += length + strspn(forms + length, "\n");
    }
}

void help_print(const command *self)
{
    print_usage(self->usage);
    for (const char *rest = self->description; *rest != '\0';) {
        putchar('\n');
        rest = wrap_add_paragraph(&(line_wrapper){0}, rest);
    }
    if (self->print_lists)
        self->print_lists();
    for (const flag_group *const *group = self->groups; *group; group++)
        print_group(*group);
    if (self->examples)
        help_print_heading("Examples");
    for (const example *each = self->examples; each && each->line; each++)
        printf("  # %s\n  %s\n", each->purpose, each->line);
}
