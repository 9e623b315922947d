#include "event_queue.h"

#include <stdbool.h>
#include <string.h>

#include "heap.h"

static bool precedes(wakeup a, wakeup b)
{
    return a.time != b.time ? a.time < b.time : a.serial < b.serial;
}

static void grow(event_queue *self)
{
    wakeup *old = self->wakeups;

    self->capacity = 2 * self->capacity + 1;
    self->wakeups = heap_take(self->capacity, sizeof *old);
    if (old != NULL)
        memcpy(self->wakeups, old, self->count * sizeof *old);
    heap_return(old);
}

void event_queue_wake(event_queue *self, int rank, int64_t time)
{
    wakeup added = {time, self->serials++, rank};

    if (self->count == self->capacity)
        grow(self);

    size_t place = self->count++;
    for (; place > 0 && precedes(added, self->wakeups[(place - 1) / 2]); place = (place - 1) / 2)
        self->wakeups[place] = self->wakeups[(place - 1) / 2];
    self->wakeups[place] = added;
}

int event_queue_advance(event_queue *self)
{
    if (self->count == 0)
        return -1;

    wakeup *heap = self->wakeups;
    wakeup first = heap[0];
    wakeup last = heap[--self->count];
    size_t place = 0;

    for (size_t child = 1; child < self->count; child = 2 * place + 1) {
        child += child + 1 < self->count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], last))
            break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = last;
    self->now = first.time;
    return first.rank;
}

void event_queue_free(event_queue *self)
{
    heap_return(self->wakeups);
}
