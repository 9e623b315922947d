/* Command-line flags, declared in tables that drive parsing, help and the manual page.
 *
 * getopt_long() will not do: launchers spell a flag "-np", and its state is global. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

#include "fault.h"
#include "macros.h"

enum {
    MAX_FLAG_NAMES = 2
};

typedef struct flag {
    /* A short one comes first, and ours before another program's. */
    const char *names[MAX_FLAG_NAMES];
    /* The help shows a word of this for each value. It is NULL if the flag takes none. */
    const char *placeholder;
    const char *help;
} flag;

typedef struct flag_group flag_group;

/* One flag as the user gave it. The strings point into the table and the command line. */
typedef struct flag_use {
    const flag_group *group;
    size_t index;
    const char *name;
    const char *value;
    /* A flag may take two values. This is NULL if the command line ends after the first. */
    const char *second_value;
} flag_use;

struct flag_group {
    const char *heading;
    const flag *flags;
    size_t count;
    /* Stores the flag in `args`, the struct that the command passed to command_read(). */
    roundel_status (*apply)(const flag_use *use, void *args, roundel_fault *fault);
    /* The help gives no more than the names. */
    bool is_brief;
};

/* Gives the address of a group whose help is shown in full. */
#define FLAG_GROUP(heading, table, apply)                                                          \
    (&(const flag_group){heading, table, COUNT_OF(table), apply, false})

bool flag_is_next(char *const *words);

/* Reads the flag at `*words` and moves past it. "-b 8", "-b8", "-b=8" and "--minbytes=8" are all
 * the same. `groups` ends in NULL. */
roundel_status flag_read(const flag_group *const *groups, char ***words, flag_use *out,
                         roundel_fault *fault);

#endif
