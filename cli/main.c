#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <roundel/roundel.h>

#include "command.h"
#include "help.h"
#include "macros.h"
#include "text.h"

static const command program;
static const command help_command;

/* The last is internal, so it is not listed. */
static const command *const commands[] = {
    &run_command,    &server_command, &bench_command, &status_command,
    &report_command, &info_command,   &help_command,  &agent_command,
};

typedef struct arguments {
    const command *chosen;
    /* These follow the command's name. */
    char **words;
    bool wants_version;
} arguments;

static const char *command_name(size_t index)
{
    return index + 1 < COUNT_OF(commands) ? commands[index]->name : NULL;
}

static roundel_status find_command(const char *word, const command **out, roundel_fault *fault)
{
    const char *meant = names_guess(command_name, word);

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i]->name) == 0) {
            *out = commands[i];
            return ROUNDEL_OK;
        }
    }
    if (meant)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unknown command %s; did you mean %s?",
                    quote(word).string, meant);
    return fail(fault, ROUNDEL_ERROR_INVALID, "unknown command %s: expected one of %s",
                quote(word).string, names_join(command_name).string);
}

static roundel_status take_topic(char ***words, void *topic, roundel_fault *fault)
{
    const command **chosen = topic;

    if (*chosen != &program)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s: expected one command",
                    quote(**words).string);
    return find_command(*(*words)++, chosen, fault);
}

static int show_help(char **words)
{
    const command *topic = &program;
    int status = command_read(&help_command, words, &topic);

    if (status != GO_ON)
        return status;
    help_print(topic);
    return EXIT_SUCCESS;
}

static const command help_command = {
    .name = "help",
    .summary = "Show a command's flags and examples",
    .usage = "roundel help [COMMAND]",
    .description = "Shows the help of COMMAND, or else the list of commands.",
    .groups = no_flags_but_help,
    .examples = (const example[]){{"The launcher's flags", "roundel help run"}, {0}},
    .take_arguments = take_topic,
    .perform = show_help,
};

static void print_commands(void)
{
    help_print_heading("Commands");
    for (size_t i = 0; command_name(i); i++)
        help_print_entry(commands[i]->name, commands[i]->summary);
}

static roundel_status take_command(char ***words, void *user, roundel_fault *fault)
{
    arguments *out = user;
    const char *name = *(*words)++;

    out->words = *words;
    while (**words)
        ++*words;
    return find_command(name, &out->chosen, fault);
}

static roundel_status ask_for_version(const flag_use *use, void *user, roundel_fault *fault)
{
    (void)use;
    (void)fault;
    ((arguments *)user)->wants_version = true;
    return ROUNDEL_OK;
}

static int dispatch(char **words)
{
    arguments args = {0};
    roundel_fault fault;
    int status = command_read(&program, words, &args);

    if (status != GO_ON)
        return status;
    if (args.wants_version) {
        printf("roundel %s\n", roundel_version());
        return EXIT_SUCCESS;
    }
    if (args.chosen)
        return args.chosen->perform(args.words);
    fault_set(&fault, ROUNDEL_ERROR_INVALID, "no command: expected one of %s",
              names_join(command_name).string);
    return command_refuse(&program, &fault);
}

static const flag flags[] = {{{"-V", "--version"}, NULL, "Show the version"}, HELP_FLAG};

static const example examples[] = {
    {"See what this host can use", "roundel info"},
    {"Start two ranks, which time an all-reduce",
     "roundel run -np 2 roundel bench allreduce -e 1M"},
    {0},
};

static const command program = {
    .usage = "roundel COMMAND [FLAG...] [ARGUMENT...]",
    .description = "Roundel is a collective communication runtime for data-parallel training. This "
                   "program starts its jobs, times them, and shows what holds them up.",
    .print_lists = print_commands,
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, ask_for_version), NULL},
    .examples = examples,
    .take_arguments = take_command,
};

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
