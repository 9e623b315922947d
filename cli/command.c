#include "command.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "text.h"

static const char prefix[] = "roundel: ";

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

int refuse_usage(const char *command, const roundel_fault *fault)
{
    complain("%s; see \"%s --help\"", fault->message, command);
    return EXIT_USAGE;
}
