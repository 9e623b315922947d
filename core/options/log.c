#include <stdio.h>

#include "model/callback.h"
#include "options.h"

void log_line(const options *options, log_level level, const char *format, ...)
{
    char line[2048];
    text out = TEXT_IN(line);
    va_list arguments;

    if (options == NULL || (int)level > options->log)
        return;
    text_add(&out, "roundel: ");
    va_start(arguments, format);
    text_add_list(&out, format, arguments);
    va_end(arguments);
    if (options->logger == NULL) {
        (void)fprintf(stderr, "%s\n", line);
        return;
    }
    callback_begin();
    options->logger((roundel_log_level)level, line, options->logger_user);
    callback_end();
}
