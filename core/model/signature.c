#include "signature.h"

int64_t signature_count(const signature *self)
{
    int64_t bytes = (int64_t)dtype_bytes(self->params.dtype);
    int64_t count = 1;

    for (int i = 0; i < self->dimensions; i++) {
        int64_t extent = self->shape[i];

        if (extent < 0 || __builtin_mul_overflow(bytes, extent > 0 ? extent : 1, &bytes) ||
            bytes > MAX_TENSOR_BYTES)
            return -1;
        count *= extent;
    }
    return count;
}

int64_t signature_row_bytes(const signature *self)
{
    int64_t bytes = (int64_t)dtype_bytes(self->params.dtype);

    for (int i = 1; i < self->dimensions; i++)
        bytes *= self->shape[i];
    return bytes;
}
