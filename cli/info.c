/* `roundel info` */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <roundel/roundel.h>

#include "command.h"
#include "flags.h"
#include "macros.h"
#include "text.h"

static const flag flags[] = {HELP_FLAG};

typedef struct listing {
    char topic[32];
} listing;

static const char *heading_for(const char *topic)
{
    static const struct {
        const char *topic;
        const char *heading;
    } headings[] = {
        {"transport", "Transports"},
        {"kernels", "Instruction sets"},
        {"option", "Options"},
    };

    for (size_t i = 0; i < COUNT_OF(headings); i++)
        if (strcmp(topic, headings[i].topic) == 0)
            return headings[i].heading;
    return topic;
}

/* A value comes from the environment, so it may be empty or hold control characters. */
static void print_option(const char *name, const char *value, const char *help)
{
    quoted escaped = quote(value);
    bool is_plain = *value && strlen(escaped.string) == strlen(value) + strlen("\"\"");

    printf("  %s=%s\n      %s\n", name, is_plain ? value : escaped.string, help);
}

static void print_fact(const char *topic, const char *name, const char *value, const char *note,
                       void *user)
{
    listing *so_far = user;

    if (strcmp(topic, so_far->topic) != 0) {
        printf("\n%s:\n", heading_for(topic));
        snprintf(so_far->topic, sizeof so_far->topic, "%s", topic);
    }
    if (strcmp(topic, "option") == 0)
        print_option(name, value, note);
    else if (note && *note)
        printf("  %-9s %s: %s\n", name, value, note);
    else
        printf("  %-9s %s\n", name, value);
}

static int answer_words(char **words)
{
    roundel_fault fault;
    flag_use use;

    if (!flag_is_next(words)) {
        fault_set(&fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s", quote(*words).string);
        return refuse_usage("roundel info", &fault);
    }
    if (flag_read(flags, COUNT_OF(flags), &words, &use, &fault) != ROUNDEL_OK)
        return refuse_usage("roundel info", &fault);
    puts("Usage: roundel info\n\n"
         "Shows the version, which transports and instruction sets this host can use, and the\n"
         "value that every option has in this environment.");
    flags_print(flags, COUNT_OF(flags));
    return EXIT_SUCCESS;
}

int info_command(char **words)
{
    listing so_far = {0};

    if (*words)
        return answer_words(words);
    printf("roundel %s\n", roundel_version());
    if (roundel_inspect(NULL, print_fact, &so_far) != ROUNDEL_OK) {
        complain("%s", roundel_last_error());
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
