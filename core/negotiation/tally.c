#include "tally.h"

#include <stdlib.h>
#include <string.h>

tally *tally_new(int children)
{
    return calloc(1, sizeof(tally) + (size_t)children * sizeof(uint32_t));
}

void tally_clear(tally *self, int children)
{
    self->claims.count = 0;
    self->units.end = 0;
    self->disputed = false;
    memset(self->tickets, 0, (size_t)children * sizeof(uint32_t));
}

void tally_free(tally *self)
{
    free(self->claims.items);
    buffer_free(&self->units);
    free(self);
}

static bool claims_that(const tally *self, const claim *claim, blob unit)
{
    return claim->length == unit.length &&
           memcmp(tally_unit(self, claim).data, unit.data, unit.length) == 0;
}

bool tally_add(tally *self, rank_run ranks, blob unit)
{
    claim added = {.offset = self->units.end, .length = unit.length};

    if (unit.length == 0) {
        added = *array_last(&self->claims);
    } else if (self->claims.count > 0 && claims_that(self, self->claims.items, unit)) {
        added = self->claims.items[0];
    } else {
        self->disputed = self->claims.count > 0;
        put_bytes(&self->units, unit);
    }
    added.ranks = ranks;
    return !self->units.failed && array_push(&self->claims, added);
}

static int compare_ranks(const void *left, const void *right)
{
    return ((const claim *)left)->ranks.first - ((const claim *)right)->ranks.first;
}

void tally_merge(tally *self)
{
    claim *claims = self->claims.items;
    claim *last = claims;

    qsort(claims, self->claims.count, sizeof *claims, compare_ranks);
    for (size_t i = 1; i < self->claims.count; i++) {
        if (last->ranks.first + last->ranks.count == claims[i].ranks.first &&
            claims_that(self, last, tally_unit(self, &claims[i])))
            last->ranks.count += claims[i].ranks.count;
        else
            *++last = claims[i];
    }
    self->claims.count = (size_t)(last - claims) + 1;
}
