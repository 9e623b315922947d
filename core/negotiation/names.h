/* Gives keys small numbers, by which they go on the wire. */
#ifndef NEGOTIATION_NAMES_H
#define NEGOTIATION_NAMES_H

#include "array.h"
#include "model/request.h"

typedef struct name {
    struct name *next_in_bucket;
    uint64_t hash;
    uint32_t id;
    /* The id of the key that came next the last time, which is only a guess. */
    uint32_t successor;
    /* The rank above knows what the id means. */
    bool parent_knows_id;
    key key;

    /* For the table's owner. They start at zero. */
    int references;
    void *holder;

    char name_text[];
} name;

typedef struct name_table {
    /* NULL where an id is free. */
    ARRAY(name *) by_id;
    ARRAY(uint32_t) free_ids;
    name **buckets;
    size_t bucket_count;
    size_t count;
} name_table;

uint64_t key_hash(const key *key);

/* NULL if it is not there. */
name *names_look_up(const name_table *self, const key *key);

/* Finds a key, or adds a copy of it. NULL if memory ran out. */
name *names_intern(name_table *self, const key *key);

/* The same, and quicker if it follows the key with that id as it did the last time. */
name *names_intern_after(name_table *self, uint32_t id, const key *key);

/* Frees the name, and its id for another. */
void names_remove(name_table *self, name *name);

void names_free(name_table *self);

static inline name *names_find(const name_table *self, uint64_t id)
{
    return id < self->by_id.count ? self->by_id.items[id] : NULL;
}

#endif
