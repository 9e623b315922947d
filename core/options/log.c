#include <stdio.h>

#include "options.h"

void log_line(const options *options, log_level level, const char *format, ...)
{
    char line[2048];
    text out = TEXT_IN(line);
    va_list arguments;

    if ((int)level > options->log)
        return;
    va_start(arguments, format);
    text_add_list(&out, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "roundel: %s\n", line);
}
