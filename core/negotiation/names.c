#include "names.h"

#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "macros.h"

enum {
    FIRST_BUCKET_COUNT = 16
};

static name **bucket_of(const name_table *self, uint64_t hash)
{
    return &self->buckets[hash & (self->bucket_count - 1)];
}

static void link_into_bucket(name_table *self, name *name)
{
    struct name **bucket = bucket_of(self, name->hash);

    name->next_in_bucket = *bucket;
    *bucket = name;
}

static bool double_buckets(name_table *self)
{
    size_t count = MAX(2 * self->bucket_count, FIRST_BUCKET_COUNT);
    name **buckets = calloc(count, sizeof(name *));

    if (buckets == NULL)
        return false;
    free(self->buckets);
    self->buckets = buckets;
    self->bucket_count = count;
    for (size_t id = 0; id < self->by_id.count; id++) {
        if (self->by_id.items[id] != NULL)
            link_into_bucket(self, self->by_id.items[id]);
    }
    return true;
}

static name *add(name_table *self, const key *key, uint64_t hash)
{
    size_t ids = self->by_id.count + 1;

    /* Room for every id to be freed, so that removal cannot fail. */
    if (!array_reserve(&self->by_id, ids) || !array_reserve(&self->free_ids, ids))
        return NULL;

    name *added = malloc(sizeof *added + key->length + 1);
    if (added == NULL)
        return NULL;

    *added = (name){.hash = hash, .key = *key};
    added->key.name = memcpy(added->name_text, key->name, key->length);
    added->name_text[key->length] = '\0';
    added->id = self->free_ids.count > 0 ? self->free_ids.items[--self->free_ids.count]
                                         : (uint32_t)self->by_id.count++;
    self->by_id.items[added->id] = added;
    self->count++;
    link_into_bucket(self, added);
    return added;
}

static bool keys_equal(const key *a, const key *b)
{
    return a->scope == b->scope && a->ordinal == b->ordinal && a->length == b->length &&
           memcmp(a->name, b->name, a->length) == 0;
}

uint64_t key_hash(const key *key)
{
    return hash_bytes(hash_word(key->scope, 0) ^ key->ordinal, key->name, key->length);
}

static name *search(const name_table *self, const key *key, uint64_t hash)
{
    for (name *each = *bucket_of(self, hash); each != NULL; each = each->next_in_bucket) {
        if (each->hash == hash && keys_equal(&each->key, key))
            return each;
    }
    return NULL;
}

name *names_look_up(const name_table *self, const key *key)
{
    return self->count > 0 ? search(self, key, key_hash(key)) : NULL;
}

name *names_intern(name_table *self, const key *key)
{
    uint64_t hash = key_hash(key);

    if (2 * self->count >= self->bucket_count && !double_buckets(self))
        return NULL;

    name *found = search(self, key, hash);
    return found != NULL ? found : add(self, key, hash);
}

name *names_intern_after(name_table *self, uint32_t id, const key *key)
{
    name *before = names_find(self, id);
    name *found = before != NULL ? names_find(self, before->successor) : NULL;

    if (found != NULL && keys_equal(&found->key, key))
        return found;
    found = names_intern(self, key);
    if (before != NULL && found != NULL)
        before->successor = found->id;
    return found;
}

void names_remove(name_table *self, name *name)
{
    struct name **link = bucket_of(self, name->hash);

    while (*link != name)
        link = &(*link)->next_in_bucket;
    *link = name->next_in_bucket;
    self->by_id.items[name->id] = NULL;
    self->free_ids.items[self->free_ids.count++] = name->id;
    self->count--;
    free(name);
}

void names_free(name_table *self)
{
    for (size_t id = 0; id < self->by_id.count; id++)
        free(self->by_id.items[id]);
    free(self->by_id.items);
    free(self->free_ids.items);
    free(self->buckets);
}
