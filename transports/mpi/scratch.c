#include "scratch.h"

#include <stdlib.h>

#include "macros.h"

bool scratch_init(scratch *self, int ranks)
{
    self->counts = calloc(2 * (size_t)ranks, sizeof(int));
    self->displacements = calloc(2 * (size_t)ranks, sizeof(int));
    return self->counts != NULL && self->displacements != NULL;
}

void scratch_free(scratch *self)
{
    free(self->memory);
    free(self->counts);
    free(self->displacements);
}

char *scratch_reserve(scratch *self, int64_t bytes)
{
    size_t wanted = ROUND_UP((size_t)bytes + 1, CACHE_LINE);

    if (wanted > self->bytes) {
        free(self->memory);
        self->memory = aligned_alloc(CACHE_LINE, wanted);
        self->bytes = self->memory != NULL ? wanted : 0;
    }
    return self->memory;
}
