#ifndef OPTIONS_H
#define OPTIONS_H

#include <stdbool.h>

typedef struct options {
    int epochs;
    int steps; /* Zero leaves the length of the run to `epochs`. */
    int batch; /* Images in a step, over all ranks. */
    int seed;
    const char *data;
    const char *save; /* May be NULL. */
    bool help;
} options;

/* On a bad command line, says what is wrong and returns false. */
bool options_parse(options *out, int argc, char **argv);

void options_print_help(void);

#endif
