/* Growable arrays. One that is all zeros is empty; free(array.items) releases it. */
#ifndef SUPPORT_ARRAY_H
#define SUPPORT_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Makes room for `wanted` items in all. Those beyond the old capacity are zero. False if memory ran
 * out, and then the array is as it was. */
#define array_reserve(array, wanted)                                                               \
    ((size_t)(wanted) <= (array)->capacity ||                                                      \
     array_grow(&(array)->items, &(array)->capacity, (size_t)(wanted),                             \
                sizeof(__typeof__(*(array)->items))))

#define array_push(array, ...)                                                                     \
    (array_reserve(array, (array)->count + 1) &&                                                   \
     ((array)->items[(array)->count] = (__VA_ARGS__), (array)->count++, true))

#define array_last(array) (&(array)->items[(array)->count - 1])

bool array_grow(void *items_pointer, size_t *capacity, size_t wanted, size_t item_bytes);

#endif
