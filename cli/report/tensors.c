#include "tensors.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_TENSORS = 8192,
    SLOTS = 4 * MOST_TENSORS
};

bool tensors_init(tensors *self)
{
    *self = (tensors){.items = calloc(MOST_TENSORS, sizeof *self->items),
                      .slots = calloc(SLOTS, sizeof *self->slots)};
    return self->items != NULL && self->slots != NULL;
}

void tensors_free(tensors *self)
{
    free(self->items);
    free(self->slots);
}

static uint16_t *slot_for(const tensors *self, uint64_t hash)
{
    size_t place = (hash ^ hash >> 32) % SLOTS;

    while (self->slots[place] != 0 && self->items[self->slots[place] - 1].hash != hash)
        place = (place + 1) % SLOTS;
    return &self->slots[place];
}

static int by_weight(const void *first, const void *second)
{
    const tensor *a = first;
    const tensor *b = second;

    return (a->weight < b->weight) - (a->weight > b->weight);
}

static int by_bytes(const void *first, const void *second)
{
    const tensor *a = first;
    const tensor *b = second;

    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return strcmp(a->name.string, b->name.string);
}

static void make_room(tensors *self)
{
    qsort(self->items, self->count, sizeof *self->items, by_weight);

    double median = self->items[self->count / 2].weight;
    memset(self->slots, 0, SLOTS * sizeof *self->slots);
    for (self->count = 0; self->items[self->count].weight > median; self->count++) {
        self->items[self->count].weight -= median;
        *slot_for(self, self->items[self->count].hash) = (uint16_t)(self->count + 1);
    }
}

void tensors_add(tensors *self, const short_name *name, uint64_t hash, double bytes, double times)
{
    uint16_t *slot = slot_for(self, hash);

    if (*slot == 0 && self->count == MOST_TENSORS) {
        make_room(self);
        slot = slot_for(self, hash);
    }
    if (*slot == 0) {
        self->items[self->count++] = (tensor){.name = *name, .hash = hash};
        *slot = (uint16_t)self->count;
    }

    tensor *found = &self->items[*slot - 1];
    found->weight += bytes * times;
    found->bytes += bytes * times;
    found->count += times;
}

void tensors_sort(tensors *self)
{
    qsort(self->items, self->count, sizeof *self->items, by_bytes);
}
