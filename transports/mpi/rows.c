#include "rows.h"

#include <string.h>

#include "macros.h"

int64_t count_in(const roundel_task *task, int64_t bytes)
{
    return task->arithmetic != NULL ? bytes / (int64_t)task->arithmetic->element_bytes : bytes;
}

int64_t room_for(const roundel_task *task, int64_t bytes)
{
    return task->arithmetic != NULL ? count_in(task, bytes) * (int64_t)task->arithmetic->bytes
                                    : bytes;
}

int64_t row_bytes(row self)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < self.task->width; i++)
        bytes += self.pieces[i].bytes;
    return bytes;
}

range row_clip(row self, range wanted)
{
    int64_t left = row_bytes(self) - wanted.start;

    return (range){wanted.start, MAX(MIN(wanted.bytes, left), 0)};
}

/* Takes what lies in one piece off the front of `rest`, and moves the row on to that piece. */
static roundel_piece take_front(row *self, range *rest)
{
    for (; rest->start >= self->pieces->bytes; self->pieces++)
        rest->start -= self->pieces->bytes;

    char *data = self->pieces->data;
    roundel_piece front = {data != NULL ? data + rest->start : NULL,
                           MIN(rest->bytes, self->pieces->bytes - rest->start)};
    rest->start += front.bytes;
    rest->bytes -= front.bytes;
    return front;
}

char *row_find(row self, range part)
{
    const roundel_arithmetic *arithmetic = self.task->arithmetic;
    char *data = part.bytes > 0 ? take_front(&self, &part).data : NULL;

    if (arithmetic != NULL && (arithmetic->bytes != arithmetic->element_bytes ||
                               (uintptr_t)data % arithmetic->bytes != 0))
        return NULL;
    return part.bytes == 0 ? data : NULL;
}

void row_load(row self, range part, char *to)
{
    const roundel_arithmetic *arithmetic = self.task->arithmetic;

    while (part.bytes > 0) {
        roundel_piece front = take_front(&self, &part);

        if (arithmetic != NULL && (front.data == NULL || !arithmetic->loads_plainly))
            arithmetic->load(arithmetic, to, front.data, count_in(self.task, front.bytes));
        else if (front.data != NULL && front.data != to)
            memcpy(to, front.data, (size_t)front.bytes);
        to += room_for(self.task, front.bytes);
    }
}

void row_store(row self, range part, const char *from)
{
    const roundel_arithmetic *arithmetic = self.task->arithmetic;

    while (part.bytes > 0) {
        roundel_piece front = take_front(&self, &part);

        if (front.data != NULL && arithmetic != NULL)
            arithmetic->store(arithmetic, front.data, from, count_in(self.task, front.bytes));
        else if (front.data != NULL && front.data != from)
            memcpy(front.data, from, (size_t)front.bytes);
        from += room_for(self.task, front.bytes);
    }
}
