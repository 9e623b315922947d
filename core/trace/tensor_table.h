/* Numbers a rank's tensors in the order in which they first complete, so that a timeline spells
 * each out once. A tensor is a name, a collective and a size. The table is bounded, and never
 * forgets. */
#ifndef TRACE_TENSOR_TABLE_H
#define TRACE_TENSOR_TABLE_H

#include <string.h>

#include "array.h"
#include "wire.h"

/* Ids run from 1 to this. `roundel report` has the same limit. */
enum {
    MAX_TENSOR_ID = 32768
};

typedef struct tensor_key {
    blob name;
    uint32_t bytes;
    uint16_t collective;
} tensor_key;

typedef struct tensor_entry {
    /* Its place in `names`. */
    uint32_t name_start;
    uint32_t bytes;
    uint16_t name_length;
    uint16_t collective;
} tensor_entry;

/* All zeros is empty. */
typedef struct tensor_table {
    ARRAY(tensor_entry) entries;
    buffer names;
    /* A hash table of ids, with 0 for a free slot. */
    uint16_t *slots;
    /* The id that was last found. Steps repeat themselves, so the next is usually the one after. */
    unsigned latest;
} tensor_table;

/* Frees its memory, and leaves it empty. */
void tensor_table_clear(tensor_table *self);

/* It lives until the next tensor is added. */
static inline blob tensor_table_name(const tensor_table *self, unsigned id)
{
    const tensor_entry *entry = &self->entries.items[id - 1];

    return (blob){self->names.data + entry->name_start, entry->name_length};
}

static inline bool tensor_table_matches(const tensor_table *self, unsigned id,
                                        const tensor_key *key)
{
    const tensor_entry *entry = &self->entries.items[id - 1];

    return entry->bytes == key->bytes && entry->collective == key->collective &&
           entry->name_length == key->name.length &&
           memcmp(self->names.data + entry->name_start, key->name.data, key->name.length) == 0;
}

unsigned tensor_table_search(const tensor_table *self, const tensor_key *key);

/* Returns its id, or 0. */
static inline unsigned tensor_table_find(tensor_table *self, const tensor_key *key)
{
    bool is_next =
        self->latest < self->entries.count && tensor_table_matches(self, self->latest + 1, key);

    self->latest = is_next ? self->latest + 1 : tensor_table_search(self, key);
    return self->latest;
}

/* For one that was not found. Returns its new id, or 0 if there is no room. */
unsigned tensor_table_add(tensor_table *self, const tensor_key *key);

#endif
