#include "backup.h"

#include <stdlib.h>
#include <string.h>

void backup_free(backup *self)
{
    for (size_t i = 0; i < COUNT_OF(self->saved); i++)
        view_free(&self->saved[i]);
    free(self->memory.items);
}

static bool add_overwritten(view *out, segment input, view *output)
{
    for (int64_t position = input.start, bytes; position < input.end; position += bytes) {
        const char *data = input.data + (position - input.start);

        bytes = input.end - position;
        if (view_find(output, position, &bytes) == data && !view_add(out, position, data, bytes))
            return false;
    }
    return true;
}

bool backup_choose(backup *self, const view *input, view *output, const view *residual)
{
    view_reset(&self->saved[0]);
    for (size_t i = 0; i < input->segments.count; i++) {
        segment each = input->segments.items[i];

        if (each.data != NULL && !add_overwritten(&self->saved[0], each, output))
            return false;
    }
    return view_copy(&self->saved[1], residual);
}

bool backup_set_window(backup *self, span bytes)
{
    size_t copies = 0;

    for (size_t i = 0; i < COUNT_OF(self->saved); i++)
        copies += self->saved[i].segments.count > 0;
    self->window = bytes;
    return array_reserve(&self->memory, copies * (size_t)bytes.count);
}

static void copy_view(const view *saved, char *copy, int64_t origin, span bytes, bool restores)
{
    const segment *end = saved->segments.items + saved->segments.count;

    for (const segment *each = view_segment_from(saved, bytes.start);
         each < end && each->start < bytes.start + bytes.count; each++) {
        int64_t start = MAX(each->start, bytes.start);
        int64_t length = MIN(each->end, bytes.start + bytes.count) - start;

        if (each->data == NULL)
            continue;

        char *original = each->data + (start - each->start);
        char *kept = copy + (start - origin);
        memcpy(restores ? original : kept, restores ? kept : original, (size_t)length);
    }
}

static void copy_all(backup *self, span bytes, bool restores)
{
    int64_t offset = 0;

    for (size_t i = 0; i < COUNT_OF(self->saved) && bytes.count > 0; i++) {
        if (self->saved[i].segments.count == 0)
            continue;
        copy_view(&self->saved[i], self->memory.items + offset, self->window.start, bytes,
                  restores);
        offset += self->window.count;
    }
}

void backup_save(backup *self, span bytes)
{
    copy_all(self, bytes, false);
}

void backup_restore(backup *self, span bytes)
{
    copy_all(self, bytes, true);
}
