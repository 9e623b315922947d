/* Figures and users' names as a reader sees them. Each is a value for a "%s", as quote() is. */
#ifndef REPORT_FORMAT_H
#define REPORT_FORMAT_H

#include <stddef.h>

typedef struct figure {
    char string[48];
} figure;

figure format_time(double microseconds);
figure format_bytes(double bytes);
/* Returns text such as "1 rank" or "3 ranks". */
figure format_count(double count, const char *noun);

/* Returns 0 if the whole is 0. */
double fraction(double part, double whole);

/* A user's name, without the middle of a long one. It is UTF-8 that may hold any character. */
typedef struct short_name {
    char string[56];
} short_name;

short_name shorten_name(const char *name, size_t length);

typedef struct escaped_name {
    char string[4 * sizeof(short_name)];
} escaped_name;

/* Escapes whatever could control a terminal or reverse the direction of the line. */
escaped_name escape_name(const short_name *name);

#endif
