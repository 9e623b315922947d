#include "probe_matcher.h"

#include <stdlib.h>
#include <string.h>

void probe_matcher_free(probe_matcher *self)
{
    for (size_t i = 0; i < self->probes.count; i++)
        free(self->probes.items[i].prefix);
    free(self->probes.items);
}

static void answer_if_matched(registered_probe *probe, const ready_entry *send)
{
    const key *key = &send->name->key;

    if (probe->is_answered || pair_receiver(key->scope) != probe->rank ||
        !key_starts_with(key, probe->prefix))
        return;
    put_found(probe->downwards, key);
    probe->is_answered = true;
}

static void withdraw(probe_matcher *self, const probe_message *probe)
{
    for (size_t i = 0; i < self->probes.count; i++) {
        registered_probe *each = &self->probes.items[i];

        if (each->rank == probe->rank && strlen(each->prefix) == probe->prefix.length &&
            memcmp(each->prefix, probe->prefix.data, probe->prefix.length) == 0) {
            free(each->prefix);
            *each = self->probes.items[--self->probes.count];
            return;
        }
    }
}

bool probe_matcher_register(probe_matcher *self, buffer *downwards, const probe_message *probe)
{
    if (self->upwards != NULL)
        put_probe(self->upwards, probe);
    withdraw(self, probe);
    if (probe->is_withdrawn)
        return true;

    registered_probe added = {probe->rank, downwards,
                              strndup(probe->prefix.data, probe->prefix.length), false};
    if (added.prefix == NULL || !array_push(&self->probes, added)) {
        free(added.prefix);
        return false;
    }

    registered_probe *kept = array_last(&self->probes);
    for (const ready_entry *each = self->oldest; each != NULL && !kept->is_answered;
         each = each->unmatched.later)
        answer_if_matched(kept, each);
    return true;
}

void probe_matcher_add(probe_matcher *self, ready_entry *ready)
{
    scope_id scope = ready->scope->id;

    if (scope < SCOPE_PAIRS || ready->claims.items[0].ranks.first != pair_sender(scope))
        return;
    ready->unmatched.is_listed = true;
    ready->unmatched.earlier = self->newest;
    ready->unmatched.later = NULL;
    *(self->newest != NULL ? &self->newest->unmatched.later : &self->oldest) = ready;
    self->newest = ready;
    for (size_t i = 0; i < self->probes.count; i++)
        answer_if_matched(&self->probes.items[i], ready);
}

void probe_matcher_remove(probe_matcher *self, ready_entry *ready)
{
    if (!ready->unmatched.is_listed)
        return;

    ready_entry *earlier = ready->unmatched.earlier;
    ready_entry *later = ready->unmatched.later;
    *(earlier != NULL ? &earlier->unmatched.later : &self->oldest) = later;
    *(later != NULL ? &later->unmatched.earlier : &self->newest) = earlier;
    ready->unmatched.is_listed = false;
}

void probe_matcher_pass_down(const probe_matcher *self, const key *send)
{
    for (size_t i = 0; i < self->probes.count; i++) {
        if (self->probes.items[i].rank == pair_receiver(send->scope)) {
            put_found(self->probes.items[i].downwards, send);
            return;
        }
    }
}
