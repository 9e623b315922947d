#include "view.h"

#include <stdlib.h>

#include "macros.h"

/* The kernel's work for each part of an iovec is about that of copying this many bytes. */
enum {
    PART_COST_BYTES = 1024
};

void view_reset(view *self)
{
    self->segments.count = 0;
    self->hint = 0;
    self->has_holes = false;
    self->spill = NULL;
}

void view_free(view *self)
{
    free(self->segments.items);
}

bool view_copy(view *self, const view *from)
{
    view_reset(self);
    for (size_t i = 0; i < from->segments.count; i++) {
        segment each = from->segments.items[i];

        if (!view_add(self, each.start, each.data, each.end - each.start))
            return false;
    }
    return true;
}

static size_t search(const view *self, int64_t position)
{
    const segment *segments = self->segments.items;
    size_t low = 0;
    size_t high = self->segments.count - 1;

    if (position >= segments[self->hint].start) {
        if (position < segments[self->hint].end)
            return self->hint;
        if (position < segments[self->hint + 1].end)
            return self->hint + 1;
    }
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (position < segments[middle].end)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const segment *view_segment_from(const view *self, int64_t position)
{
    const segment *last = array_last(&self->segments);

    return position >= last->end ? last + 1 : &self->segments.items[search(self, position)];
}

char *view_search(view *self, int64_t position, int64_t *bytes)
{
    self->hint = search(self, position);

    const segment *found = &self->segments.items[self->hint];
    *bytes = MIN(*bytes, found->end - position);
    if (found->data != NULL)
        return found->data + (position - found->start);
    if (self->spill == NULL)
        return NULL;
    *bytes = MIN(*bytes, self->spill_bytes - position % self->spill_bytes);
    return self->spill + position % self->spill_bytes;
}

int view_gather(view *self, int64_t position, int64_t bytes, struct iovec *parts, int capacity)
{
    int count = 0;

    while (bytes > 0 && count < capacity) {
        int64_t length = bytes;
        char *data = view_find(self, position, &length);

        parts[count++] = (struct iovec){data, (size_t)length};
        position += length;
        bytes -= length;
    }
    return count;
}

bool view_is_scattered(view *self, int64_t position, int64_t bytes)
{
    size_t breaks = search(self, position + bytes - 1) - search(self, position);

    return (self->has_holes && self->spill == NULL) || (int64_t)breaks * PART_COST_BYTES > bytes;
}
