/* What the program's commands have in common. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "flags.h"

enum {
    EXIT_USAGE = 2,
    /* This is not an exit status: the command line was read, and the command should run. */
    GO_ON = -1
};

/* Every command puts this last in its first group, where command_read() looks for it. It never
 * reaches that group's apply(). */
#define HELP_FLAG                                                                                  \
    {                                                                                              \
        {"-h", "--help"}, NULL, "Show this help"                                                   \
    }

extern const flag_group *const no_flags_but_help[];

typedef struct example {
    const char *purpose;
    const char *line;
} example;

typedef struct command {
    /* NULL for the program itself. */
    const char *name;
    /* The list of commands shows this. */
    const char *summary;
    /* Each of these has a line for each form or paragraph. */
    const char *usage;
    const char *description;
    /* Prints more sections of the help, ahead of the flags. May be NULL. */
    void (*print_lists)(void);
    /* The groups end in NULL, and the examples in one of zeros. The tests run every example. */
    const flag_group *const *groups;
    const example *examples;

    /* Moves past at least one word that is not a flag. NULL if the command takes none. */
    roundel_status (*take_arguments)(char ***words, void *args, roundel_fault *fault);
    /* Takes the words after the command's name, ending in NULL, and returns the exit status. */
    int (*perform)(char **words);
} command;

extern const command run_command;
extern const command server_command;
extern const command agent_command;
extern const command bench_command;
extern const command info_command;
extern const command status_command;
extern const command report_command;

/* Hands each word to its group or to take_arguments(), which gets all that follow "--". Returns
 * GO_ON, or else an exit status, having printed the help or an error. */
int command_read(const command *self, char **words, void *args);

/* Prints the fault and where to find help, and returns EXIT_USAGE. */
int command_refuse(const command *self, const roundel_fault *fault);

/* Prints one line on standard error, after the program's name. */
PRINTF_LIKE(1) void complain(const char *format, ...);

#endif
