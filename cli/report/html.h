/* Writes a page a piece at a time, and remembers the first failure. */
#ifndef REPORT_HTML_H
#define REPORT_HTML_H

#include <stdio.h>

#include "fault.h"

typedef struct html {
    FILE *file;
    /* An errno value, or 0. */
    int error;
} html;

/* This escapes nothing, so it must never get a user's text. */
PRINTF_LIKE(2) void html_markup(html *out, const char *format, ...);

/* Writes escaped text between two pieces of markup. */
void html_text(html *out, const char *before, const char *words, const char *after);

#endif
