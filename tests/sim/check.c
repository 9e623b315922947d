#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static char context[256];

void check_context(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
}

void check_failed(const char *check, const char *format, ...)
{
    char detail[2 * sizeof(roundel_fault)];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    (void)fflush(stdout);
    (void)fprintf(stderr, "FAILED %s: %s: %s\n", context, check, detail);
    /* Without exit handlers, so that a leak report does not bury the message. */
    _Exit(EXIT_FAILURE);
}
