#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <roundel/roundel.h>

#include "command.h"
#include "flags.h"
#include "macros.h"
#include "text.h"

static const struct command {
    const char *name;
    int (*perform)(char **words);
    const char *help;
} commands[] = {
    {"run", run_command, "Start the ranks of a job, here or on other hosts"},
    {"bench", bench_command, "Time a collective, or one step of a model's gradients"},
    {"status", status_command, "Show what each rank of a running job waits for"},
    {"report", report_command, "Explain from a timeline why training is slow"},
    {"info", info_command, "Show the version, transports, instruction sets and options"},
};

enum {
    FLAG_VERSION,
    FLAG_HELP
};

static const flag flags[] = {
    [FLAG_VERSION] = {"-V", "--version", NULL, "Show the version"},
    [FLAG_HELP] = HELP_FLAG,
};

static int print_help(void)
{
    puts("Usage: roundel COMMAND [FLAG...]\n\n"
         "Collective communication for data-parallel training. Each command has its own --help.\n\n"
         "Commands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-6s %s\n", commands[i].name, commands[i].help);
    flags_print(flags, COUNT_OF(flags));
    return EXIT_SUCCESS;
}

static int answer_flag(char **words)
{
    roundel_fault fault;
    flag_use use;

    if (flag_read(flags, COUNT_OF(flags), &words, &use, &fault) != ROUNDEL_OK)
        return refuse_usage("roundel", &fault);
    if (use.index == FLAG_HELP)
        return print_help();
    printf("roundel %s\n", roundel_version());
    return EXIT_SUCCESS;
}

static int dispatch(char **words)
{
    char buffer[128];
    text names = TEXT_IN(buffer);
    roundel_fault fault;

    if (flag_is_next(words))
        return answer_flag(words);
    /* Only `roundel run` has a use for it, so it is not listed. */
    if (words[0] && strcmp(words[0], "agent") == 0)
        return agent_command(words + 1);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (words[0] && strcmp(words[0], commands[i].name) == 0)
            return commands[i].perform(words + 1);
        text_add(&names, "%s%s", i > 0 ? ", " : "", commands[i].name);
    }
    if (words[0])
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "unknown command %s: expected one of %s",
                  quote(words[0]).string, buffer);
    else
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "no command: expected one of %s", buffer);
    return refuse_usage("roundel", &fault);
}

int main(int count, char **words)
{
    int status = dispatch(count > 0 ? words + 1 : words);

    /* Results that never reached a full disk must not pass for success. */
    errno = EIO;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        complain("cannot write to standard output: %s", strerror(errno));
        return status != EXIT_SUCCESS ? status : EXIT_FAILURE;
    }
    return status;
}
