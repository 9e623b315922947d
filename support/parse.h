/* Values as people type them. Letter case and surrounding white space never matter, nor does the
 * locale. Each returns false for anything else, and then leaves `*out` alone. */
#ifndef SUPPORT_PARSE_H
#define SUPPORT_PARSE_H

#include <stdbool.h>
#include <stdint.h>

/* A decimal integer from `min` to `max`. */
bool parse_integer(const char *string, int64_t min, int64_t max, int64_t *out);

/* Bytes: "4096", "64K", "1.5 MiB", "2gb". Every unit is a power of 1024. */
bool parse_size(const char *string, int64_t *out);

/* Seconds: "30", "0.5", "250ms", "10 s", "5min", "2h". */
bool parse_seconds(const char *string, double *out);

enum {
    MAX_PORT = 65535
};

typedef struct port_range {
    int first;
    int last;
} port_range;

/* Ports: "20000-20099", "20000:20099", or a single one. */
bool parse_ports(const char *string, port_range *out);

bool parse_is_word(const char *string, const char *word);
bool parse_is_blank(const char *string);

/* "0", "off", "no", "none" or "false", and "1", "on", "yes" or "true". */
bool parse_is_off(const char *string);
bool parse_is_on(const char *string);

/* Takes off white space at both ends, and a byte order mark. */
void parse_trim(char *string);

#endif
