#include "fusion.h"

/* More than a model has kinds of gradient. It keeps the cost of an operation constant. */
enum {
    BINS_SEARCHED = 16
};

static bin *find_room(fusion *self, const treatment *treatment, int64_t bytes)
{
    for (size_t back = 1; back <= self->bins.count && back <= BINS_SEARCHED; back++) {
        bin *each = &self->bins.items[self->bins.count - back];

        if (each->bytes + bytes <= self->threshold && treatments_fuse(&each->treatment, treatment))
            return each;
    }
    return NULL;
}

bool fusion_add(fusion *self, tally *tally, const treatment *treatment, int64_t bytes)
{
    bin *chosen = self->threshold > 0 ? find_room(self, treatment, bytes) : NULL;

    if (chosen == NULL) {
        if (!array_push(&self->bins, (bin){.treatment = *treatment}))
            return false;
        chosen = array_last(&self->bins);
    }
    chosen->bytes += bytes;
    tally_push(&chosen->tallies, tally);
    return true;
}
