/* The values of flags and arguments. An error names the flag, its value and what was expected. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include <roundel/roundel.h>

#include "flags.h"

/* A list of names: those from index 0 up, and then NULL. */
typedef const char *name_at(size_t index);

typedef struct name_list {
    char string[256];
} name_list;

/* Joins the names as in "a, b, c". */
name_list names_join(name_at *names);

/* Returns the name of which `word` is most likely a misspelling, or NULL. */
const char *names_guess(name_at *names, const char *word);

roundel_status value_refuse(const flag_use *use, const char *expected, roundel_fault *fault);

/* Each of these leaves `*out` alone on failure. */
roundel_status value_integer(const flag_use *use, int min, int max, int *out, roundel_fault *fault);
roundel_status value_choice(const flag_use *use, name_at *names, size_t *out, roundel_fault *fault);
/* Accepts anything that is not blank. */
roundel_status value_text(const flag_use *use, const char *expected, const char **out,
                          roundel_fault *fault);

typedef struct option_value {
    char string[ROUNDEL_OPTION_BYTES];
} option_value;

/* What the library makes of that option's variable, as `roundel info` shows it. */
roundel_status value_of_option(const char *name, option_value *out, roundel_fault *fault);

#endif
