#include "ready_entry.h"

#include <stdlib.h>
#include <string.h>

ready_entry *ready_entry_new(int children)
{
    return calloc(1, sizeof(ready_entry) + (size_t)children * sizeof(uint32_t));
}

void ready_entry_clear(ready_entry *self, int children)
{
    self->claims.count = 0;
    self->encoded.end = self->inputs.end = 0;
    self->input_givers = self->offered_to = 0;
    self->disputed = false;
    self->wait.microseconds = 0;
    memset(self->child_ids, 0, (size_t)children * sizeof(uint32_t));
}

void ready_entry_free(ready_entry *self)
{
    free(self->claims.items);
    buffer_free(&self->encoded);
    buffer_free(&self->inputs);
    free(self);
}

static bool claim_equals(const ready_entry *self, const claim *claim, blob ops)
{
    return claim->length == ops.length &&
           memcmp(ready_entry_ops(self, claim).data, ops.data, ops.length) == 0;
}

bool ready_entry_add(ready_entry *self, rank_run ranks, blob ops)
{
    claim added = {.offset = self->encoded.end, .length = ops.length};

    if (ops.length == 0) {
        added = *array_last(&self->claims);
    } else if (self->claims.count > 0 && claim_equals(self, self->claims.items, ops)) {
        added = self->claims.items[0];
    } else {
        self->disputed = self->claims.count > 0;
        put_bytes(&self->encoded, ops);
    }
    added.ranks = ranks;
    return !self->encoded.failed && array_push(&self->claims, added);
}

static int compare_ranks(const void *left, const void *right)
{
    return ((const claim *)left)->ranks.first - ((const claim *)right)->ranks.first;
}

void ready_entry_merge(ready_entry *self)
{
    claim *claims = self->claims.items;
    claim *last = claims;

    qsort(claims, self->claims.count, sizeof *claims, compare_ranks);
    for (size_t i = 1; i < self->claims.count; i++) {
        if (last->ranks.first + last->ranks.count == claims[i].ranks.first &&
            claim_equals(self, last, ready_entry_ops(self, &claims[i])))
            last->ranks.count += claims[i].ranks.count;
        else
            *++last = claims[i];
    }
    self->claims.count = (size_t)(last - claims) + 1;
}
