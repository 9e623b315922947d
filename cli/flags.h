/* Command-line flags, declared in a table that drives both parsing and help.
 *
 * getopt_long() will not do: launchers spell a flag "-np", and its state is global. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

#include "fault.h"

typedef struct flag {
    const char *short_name; /* NULL if there is none. */
    const char *long_name;
    const char *placeholder; /* Stands for the value in the help. NULL if the flag takes none. */
    const char *help;
} flag;

#define HELP_FLAG                                                                                  \
    {                                                                                              \
        "-h", "--help", NULL, "Show this help"                                                     \
    }

/* One flag as the user gave it. The strings point into the table and the command line. */
typedef struct flag_use {
    size_t index;
    const char *name;
    const char *value;
} flag_use;

bool flag_is_next(char *const *words);

bool flag_is_among(const flag *table, size_t count, const char *word);

/* Reads the flag at `*words` and moves past it. "-b 8", "-b8", "-b=8" and "--minbytes=8" are all
 * the same. */
roundel_status flag_read(const flag *table, size_t count, char ***words, flag_use *out,
                         roundel_fault *fault);

/* Fails with a message that names the flag, its value and what was `expected` instead. */
roundel_status flag_refuse(const flag_use *use, const char *expected, roundel_fault *fault);

roundel_status flag_integer(const flag_use *use, int min, int max, int *out, roundel_fault *fault);

void flags_print(const flag *table, size_t count);
void flags_print_under(const char *heading, const flag *table, size_t count);

#endif
