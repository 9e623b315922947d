/* Tensors that are addressed as if they lay in one buffer. This is all that fusion amounts to:
 * nothing is copied to make a batch. Positions are in bytes. */
#ifndef TRANSFER_VIEW_H
#define TRANSFER_VIEW_H

#include <stdint.h>
#include <sys/uio.h>

#include "array.h"
#include "macros.h"

typedef struct segment {
    int64_t start;
    int64_t end;
    char *data;
} segment;

typedef struct view {
    ARRAY(segment) segments;
    /* The segment found last. Work moves forwards, so the next is usually this or its successor. */
    size_t hint;

    /* Some segment has no memory. As input it stands for the neutral value. As output it is backed
     * by `spill`, used round and round, which keeps data for as long as it may be passed on. */
    bool has_holes;
    char *spill;
    int64_t spill_bytes;
} view;

void view_reset(view *self);
void view_free(view *self);

/* Segments are added in ascending order, and may leave gaps. False if memory ran out. */
static inline bool view_add(view *self, int64_t start, const void *data, int64_t bytes)
{
    if (bytes == 0)
        return true;

    self->has_holes |= data == NULL;
    if (self->segments.count > 0) {
        segment *last = array_last(&self->segments);

        const char *following = last->data != NULL ? last->data + (last->end - last->start) : NULL;

        if (last->end == start && following == data) {
            last->end += bytes;
            return true;
        }
    }
    return array_push(&self->segments, (segment){start, start + bytes, (char *)data});
}

/* False if memory ran out. */
bool view_copy(view *self, const view *from);

/* The first segment that ends after `position`, or the end of them all. There is at least one. */
const segment *view_segment_from(const view *self, int64_t position);

/* The memory at `position`, or NULL in a hole without a spill. Lowers `*bytes` to what is
 * contiguous there. */
char *view_search(view *self, int64_t position, int64_t *bytes);

/* The same, and quicker at the start of the next tensor. */
static inline char *view_find(view *self, int64_t position, int64_t *bytes)
{
    const segment *next = &self->segments.items[self->hint + 1];

    if (self->hint + 1 == self->segments.count || next->start != position || next->data == NULL)
        return view_search(self, position, bytes);
    self->hint++;
    *bytes = MIN(*bytes, next->end - position);
    return next->data;
}

/* Describes as much of a range as fits in `capacity` parts, and returns how many it used. */
int view_gather(view *self, int64_t position, int64_t bytes, struct iovec *parts, int capacity);

/* Whether a range is unfit for scatter/gather I/O: it may have holes, or lies in so many pieces
 * that a copy costs less. */
bool view_is_scattered(view *self, int64_t position, int64_t bytes);

#endif
