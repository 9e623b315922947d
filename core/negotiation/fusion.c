#include "fusion.h"

#include <stdlib.h>
#include <string.h>

/* More than a model has kinds of gradient. It keeps the cost of an operation constant. */
enum {
    BINS_SEARCHED = 16
};

static bin *find_room(fusion *self, const scope *scope, const op_params *params, int64_t most)
{
    for (size_t back = 1; back <= self->bins.count && back <= BINS_SEARCHED; back++) {
        bin *each = &self->bins.items[self->bins.count - back];

        if (each->scope == scope && each->bytes <= most && op_params_fuse(&each->params, params))
            return each;
    }
    return NULL;
}

bool fusion_add(fusion *self, ready_entry *ready, const op_params *params, int64_t bytes,
                int64_t threshold)
{
    const scope *scope = threshold > 0 ? ready->scope : NULL;
    bin *chosen = scope != NULL ? find_room(self, scope, params, threshold - bytes) : NULL;

    if (chosen == NULL) {
        if (!array_push(&self->bins, (bin){scope, *params, .age = self->bins.count}))
            return false;
        chosen = array_last(&self->bins);
    }
    chosen->bytes += bytes;
    ready_queue_push(&chosen->entries, ready);
    return true;
}

static bool may_grow_on_device(const bin *self, int64_t threshold)
{
    return self->scope != NULL && self->bytes < threshold && self->params.priority <= 0 &&
           self->params.memory != ROUNDEL_MEMORY_HOST &&
           op_params_fuse(&self->params, &self->params);
}

size_t fusion_count_due_on_device(const fusion *self, int64_t threshold)
{
    size_t due = 0;
    int64_t held = 0;

    for (size_t i = 0; i < self->bins.count; i++) {
        const bin *each = &self->bins.items[i];

        held += each->bytes;
        if (!may_grow_on_device(each, threshold)) {
            due = i + 1;
            held = 0;
        } else if (held > threshold) {
            due = i;
            held = each->bytes;
        }
    }
    return due;
}

void fusion_drop_first(fusion *self, size_t count)
{
    self->bins.count -= count;
    memmove(self->bins.items, self->bins.items + count, self->bins.count * sizeof(bin));
    for (size_t i = 0; i < self->bins.count; i++)
        self->bins.items[i].age = i;
}

static int compare_bins(const void *left, const void *right)
{
    const bin *a = left;
    const bin *b = right;

    if (a->params.priority != b->params.priority)
        return a->params.priority > b->params.priority ? -1 : 1;
    return a->age < b->age ? -1 : 1;
}

void fusion_sort(fusion *self)
{
    if (self->bins.count > 1)
        qsort(self->bins.items, self->bins.count, sizeof(bin), compare_bins);
}
