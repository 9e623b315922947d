/* `roundel info` */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <roundel/roundel.h>

#include "command.h"
#include "macros.h"
#include "text.h"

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
        {"encryption", "Encryption"},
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

static int perform(char **words)
{
    listing so_far = {0};
    int status = command_read(&info_command, words, NULL);

    if (status != GO_ON)
        return status;
    printf("roundel %s\n", roundel_version());
    if (roundel_inspect(NULL, print_fact, &so_far) != ROUNDEL_OK) {
        complain("%s", roundel_last_error());
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static const example examples[] = {
    {"Check how an option is understood", "ROUNDEL_FUSION_THRESHOLD=64M roundel info"},
    {0},
};

const command info_command = {
    .name = "info",
    .summary = "Show the version, transports and options",
    .usage = "roundel info",
    .description = "Shows the version, which transports and instruction sets this host can use, "
                   "and the value that every option has in this environment.",
    .groups = no_flags_but_help,
    .examples = examples,
    .perform = perform,
};
