#include "array.h"

#include <stdlib.h>
#include <string.h>

#include "macros.h"

bool array_grow(void *items_pointer, size_t *capacity, size_t wanted, size_t item_bytes)
{
    size_t grown = MAX(wanted, 2 * *capacity);
    size_t bytes;
    char *items;

    if (__builtin_mul_overflow(grown, item_bytes, &bytes))
        return false;
    memcpy(&items, items_pointer, sizeof items);
    items = realloc(items, bytes);
    if (items == NULL)
        return false;

    memset(items + *capacity * item_bytes, 0, (grown - *capacity) * item_bytes);
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return true;
}
