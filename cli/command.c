#include "command.h"

#include <stdio.h>

#include "text.h"

void complain(const char *format, ...)
{
    char buffer[sizeof(roundel_fault) * 2];
    text line = TEXT_IN(buffer);
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "roundel: %s\n", buffer);
}

int refuse_usage(const char *command, const roundel_fault *fault)
{
    complain("%s; see \"%s --help\"", fault->message, command);
    return EXIT_USAGE;
}
