#include "ledger.h"

#include <string.h>

#include "macros.h"

void ledger_enter(ledger *self, request *first)
{
    first->entry.earlier = self->newest;
    first->entry.since = self->date;
    first->entry.is_listed = true;
    first->entry.awaits_verdict = !first->ordered;
    *(self->newest != NULL ? &self->newest->entry.later : &self->oldest) = first;
    self->newest = first;
    self->length++;
    self->blocking += first->blocking;
}

static void remember(ledger *self, const request *done)
{
    memory_of_operation *slot = &self->recent[self->operations++ % RECENT_OPERATIONS];
    size_t length = MIN(done->key.length, sizeof slot->spelling - 1);

    slot->collective = done->signature.treatment.collective;
    slot->key = (key){done->key.scope, slot->spelling, length, done->key.ordinal};
    memcpy(slot->spelling, done->key.name + done->key.length - length, length + 1);
    if (length < done->key.length)
        memset(slot->spelling, '.', strlen("..."));
}

void ledger_retire(ledger *self, request *request)
{
    self->retired++;
    if (!request->entry.is_listed)
        return;

    struct roundel_request *earlier = request->entry.earlier;
    struct roundel_request *later = request->entry.later;
    *(earlier != NULL ? &earlier->entry.later : &self->oldest) = later;
    *(later != NULL ? &later->entry.earlier : &self->newest) = earlier;
    self->length--;
    self->blocking -= request->blocking;
    remember(self, request);
}
