/* Finds which of some known words a mistyped one was meant to be. Letter case does not matter. */
#ifndef SUPPORT_SPELLING_H
#define SUPPORT_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

enum {
    /* This many letters of a flag or of a name are enough to guess the rest. */
    SHORTEST_STEM = 3
};

/* It starts out as zeros, but for the first three fields. */
typedef struct spelling {
    const char *typed;
    size_t length;
    /* However much is left off or added at the end, a start of this length makes words alike. */
    size_t shortest_stem;

    /* From the best word so far, plus one. */
    size_t distance;
} spelling;

/* Whether the typed word is like `known`, and more so than like any that came before. */
bool spelling_prefers(spelling *self, const char *known);

#endif
