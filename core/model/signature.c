#include "signature.h"

int64_t signature_count(const signature *self)
{
    int64_t bytes = (int64_t)dtype_bytes(self->treatment.dtype);
    int64_t count = 1;
    bool empty = false;
    bool overflowed = false;

    for (int i = 0; i < self->dimensions; i++) {
        if (self->shape[i] < 0)
            return -1;
        empty |= self->shape[i] == 0;
        overflowed |= __builtin_mul_overflow(count, self->shape[i], &count);
    }
    if (empty)
        return 0;
    overflowed |= __builtin_mul_overflow(count, bytes, &bytes);
    return overflowed || bytes > MAX_TENSOR_BYTES ? -1 : count;
}

bool treatments_fuse(const treatment *a, const treatment *b)
{
    if (a->collective != b->collective || a->root != b->root)
        return false;
    /* Bytes that are only moved have no use for a dtype. */
    if (!collective_traits_of(a->collective)->reduces)
        return true;
    return a->dtype == b->dtype && a->reduction == b->reduction && a->prescale == b->prescale &&
           a->postscale == b->postscale;
}
