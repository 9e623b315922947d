/* Figures and users' names as a reader sees them. Each is a value for a "%s", as quote() is. */
#ifndef REPORT_WORDS_H
#define REPORT_WORDS_H

#include <stddef.h>

typedef struct figure {
    char string[48];
} figure;

figure as_time(double microseconds);
figure as_bytes(double bytes);
/* "1 rank", "3 ranks". */
figure as_count(double count, const char *noun);

/* Of a whole that is 0, it is 0. */
double fraction(double part, double whole);

/* A user's name, without the middle of a long one. It is UTF-8 that may hold any character. */
typedef struct short_name {
    char string[56];
} short_name;

short_name shorten(const char *name, size_t length);

typedef struct shown_name {
    char string[4 * sizeof(short_name)];
} shown_name;

/* With escapes for whatever could steer a terminal or turn the line around. */
shown_name show(const short_name *name);

#endif
