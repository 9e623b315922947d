#include "op_tracker.h"

#include <string.h>

#include "utf8.h"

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

/* Generated names differ at their ends, so that is what is kept of a long one. */
static void remember(op_tracker *self, const request *done)
{
    static const char ellipsis[] = "...";
    recent_op *slot = &self->recent[self->operations++ % RECENT_OPERATIONS];
    const char *kept = done->key.name;
    const char *end = kept + done->key.length;
    char *to = slot->name_text;

    if (done->key.length >= sizeof slot->name_text) {
        to = mempcpy(to, ellipsis, strlen(ellipsis));
        kept = end - (sizeof slot->name_text - sizeof ellipsis);
        while (utf8_is_continuation(*kept))
            kept++;
    }
    to = mempcpy(to, kept, (size_t)(end - kept));
    *to = '\0';
    slot->collective = done->signature.params.collective;
    slot->key =
        (key){done->key.scope, slot->name_text, (size_t)(to - slot->name_text), done->key.ordinal};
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
