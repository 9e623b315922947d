#include "tensor_table.h"

#include <stdlib.h>

#include "hash.h"

enum {
    SLOTS = 2 * MAX_TENSOR_ID,
    /* It is enough for a full table of names that are 128 bytes long. */
    MAX_NAME_BYTES = 4 << 20
};

void tensor_table_clear(tensor_table *self)
{
    free(self->entries.items);
    free(self->slots);
    buffer_free(&self->names);
    *self = (tensor_table){0};
}

static uint16_t *slot_for(const tensor_table *self, const tensor_key *key)
{
    size_t place = hash_bytes(hash_word(key->collective, (uint64_t)key->bytes << 16),
                              key->name.data, key->name.length) %
                   SLOTS;

    while (self->slots[place] != 0 && !tensor_table_matches(self, self->slots[place], key))
        place = (place + 1) % SLOTS;
    return &self->slots[place];
}

unsigned tensor_table_search(const tensor_table *self, const tensor_key *key)
{
    return self->slots != NULL ? *slot_for(self, key) : 0;
}

unsigned tensor_table_add(tensor_table *self, const tensor_key *key)
{
    tensor_entry added = {(uint32_t)self->names.end, key->bytes, (uint16_t)key->name.length,
                          key->collective};

    if (self->entries.count == MAX_TENSOR_ID || self->names.end + key->name.length > MAX_NAME_BYTES)
        return 0;
    if (self->slots == NULL)
        self->slots = calloc(SLOTS, sizeof *self->slots);
    /* The extra byte gives an empty name an address too. */
    if (self->slots == NULL || !buffer_reserve(&self->names, key->name.length + 1) ||
        !array_push(&self->entries, added))
        return 0;
    put_bytes(&self->names, key->name);
    *slot_for(self, key) = (uint16_t)self->entries.count;
    return (unsigned)self->entries.count;
}
