/* What the program's commands have in common. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "fault.h"

enum {
    EXIT_USAGE = 2
};

/* Each takes the words after its own name, ending in NULL, and returns the exit status. */
int run_command(char **words);
int agent_command(char **words);
int bench_command(char **words);
int info_command(char **words);
int status_command(char **words);
int report_command(char **words);

/* Prints one line on standard error, after the program's name. */
PRINTF_LIKE(1) void complain(const char *format, ...);

/* Prints the fault and where to find help, and returns EXIT_USAGE. */
int refuse_usage(const char *command, const roundel_fault *fault);

#endif
