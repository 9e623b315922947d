/* Prints --help. manual.py makes the manual page from it, and so depends on its layout. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "command.h"
#include "values.h"

void help_print(const command *self);

/* A command's print_lists() uses these, so that its sections get the same layout. */
void help_print_heading(const char *heading);
void help_print_entry(const char *term, const char *meaning);
void help_print_names(const char *heading, name_at *names);

#endif
