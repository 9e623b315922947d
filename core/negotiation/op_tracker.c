#include "op_tracker.h"

#include <string.h>

#include "macros.h"

void op_tracker_enter(op_tracker *self, request *first)
{
    first->entry.earlier = self->newest;
    first->entry.since = self->date;
    first->entry.is_listed = true;
    first->entry.awaits_response = !first->ordered;
    if (self->newest != NULL)
        self->newest->entry.later = first;
    else
        self->oldest = first;
    self->newest = first;
    self->length++;
    self->blocking += first->blocking;
}

static void remember(op_tracker *self, const request *done)
{
    recent_op *slot = &self->recent[self->operations++ % RECENT_OPERATIONS];
    size_t length = MIN(done->key.length, sizeof slot->name_text - 1);

    slot->collective = done->signature.params.collective;
    slot->key = (key){done->key.scope, slot->name_text, length, done->key.ordinal};
    memcpy(slot->name_text, done->key.name + done->key.length - length, length + 1);
    if (length < done->key.length)
        memset(slot->name_text, '.', strlen("..."));
}

void op_tracker_retire(op_tracker *self, request *request)
{
    self->retired++;
    if (!request->entry.is_listed)
        return;

    struct roundel_request *earlier = request->entry.earlier;
    struct roundel_request *later = request->entry.later;
    if (earlier != NULL)
        earlier->entry.later = later;
    else
        self->oldest = later;
    if (later != NULL)
        later->entry.earlier = earlier;
    else
        self->newest = earlier;
    self->length--;
    self->blocking -= request->blocking;
    remember(self, request);
}
