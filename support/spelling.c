#include "spelling.h"

#include <string.h>
#include <strings.h>

#include "macros.h"

enum {
    /* With more, words that mean different things would pass for each other. */
    MOST_EDITS = 2,
    LETTERS_PER_EDIT = 3
};

typedef struct letters {
    const char *first;
    size_t count;
} letters;

static letters after(letters word, size_t skipped)
{
    return (letters){word.first + skipped, word.count - skipped};
}

static bool start_alike(letters a, letters b)
{
    return a.count > 0 && b.count > 0 && strncasecmp(a.first, b.first, 1) == 0;
}

/* An edit is a letter that is missing, extra, wrong, or swapped with the next. */
static bool are_within(letters a, letters b, size_t edits)
{
    while (start_alike(a, b)) {
        a = after(a, 1);
        b = after(b, 1);
    }
    if (a.count == 0 || b.count == 0)
        return a.count + b.count <= edits;
    if (edits == 0)
        return false;

    bool are_swapped = start_alike(a, after(b, 1)) && start_alike(after(a, 1), b);
    return are_within(after(a, 1), b, edits - 1) || are_within(a, after(b, 1), edits - 1) ||
           are_within(after(a, 1), after(b, 1), edits - 1) ||
           (are_swapped && are_within(after(a, 2), after(b, 2), edits - 1));
}

/* 0 for words that are not alike. A common stem counts for less than any typing mistake. */
static size_t distance_to(const spelling *self, letters known)
{
    size_t shorter = MIN(self->length, known.count);
    size_t longer = MAX(self->length, known.count);
    size_t allowed = MIN((longer + 1) / LETTERS_PER_EDIT, MOST_EDITS);

    for (size_t edits = 0; edits <= allowed; edits++)
        if (are_within((letters){self->typed, self->length}, known, edits))
            return 1 + edits;
    if (shorter >= self->shortest_stem && strncasecmp(self->typed, known.first, shorter) == 0)
        return 1 + MOST_EDITS + longer - shorter;
    return 0;
}

bool spelling_prefers(spelling *self, const char *known)
{
    size_t distance = distance_to(self, (letters){known, strlen(known)});

    if (distance == 0 || (self->distance != 0 && distance >= self->distance))
        return false;
    self->distance = distance;
    return true;
}
