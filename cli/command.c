#include "command.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "help.h"
#include "text.h"

static const char prefix[] = "roundel: ";

static const flag help_alone[] = {HELP_FLAG};
const flag_group *const no_flags_but_help[] = {FLAG_GROUP("Flags", help_alone, NULL), NULL};

void complain(const char *format, ...)
{
    char buffer[sizeof(roundel_fault) * 2];
    text line = TEXT_IN(buffer);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);

    /* The library's errors have the prefix already. */
    bool has_prefix = strncmp(buffer, prefix, strlen(prefix)) == 0;
    fprintf(stderr, "%s%s\n", has_prefix ? "" : prefix, buffer);
}

int command_refuse(const command *self, const roundel_fault *fault)
{
    const char *last_mark = strrchr(fault->message, '?');
    bool is_question = last_mark && last_mark[1] == '\0';

    complain("%s%s \"roundel %s%s--help\"", fault->message, is_question ? " See" : "; see",
             self->name ? self->name : "", self->name ? " " : "");
    return EXIT_USAGE;
}

static roundel_status take_arguments(const command *self, char ***words, void *args,
                                     roundel_fault *fault)
{
    if (!self->take_arguments)
        return fail(fault, ROUNDEL_ERROR_INVALID, "unexpected argument %s", quote(**words).string);
    return self->take_arguments(words, args, fault);
}

int command_read(const command *self, char **words, void *args)
{
    roundel_status status = ROUNDEL_OK;
    bool flags_have_ended = false;
    roundel_fault fault;
    flag_use use;

    while (status == ROUNDEL_OK && *words) {
        if (flags_have_ended || !flag_is_next(words)) {
            status = take_arguments(self, &words, args, &fault);
        } else if (strcmp(*words, "--") == 0) {
            flags_have_ended = true;
            words++;
        } else if (flag_read(self->groups, &words, &use, &fault) != ROUNDEL_OK) {
            status = fault.status;
        } else if (use.group == self->groups[0] && use.index + 1 == use.group->count) {
            help_print(self);
            return EXIT_SUCCESS;
        } else {
            status = use.group->apply(&use, args, &fault);
        }
    }
    return status == ROUNDEL_OK ? GO_ON : command_refuse(self, &fault);
}
