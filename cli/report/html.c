#include "html.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

void html_markup(html *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (out->error == 0 && vfprintf(out->file, format, arguments) < 0)
        out->error = errno;
    va_end(arguments);
}

void html_text(html *out, const char *before, const char *words, const char *after)
{
    html_markup(out, "%s", before);
    for (; *words != '\0'; words++) {
        if (strchr("<>&\"'", *words) != NULL)
            html_markup(out, "&#%d;", *words);
        else
            html_markup(out, "%c", *words);
    }
    html_markup(out, "%s", after);
}
