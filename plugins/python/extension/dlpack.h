/* Reads a tensor through DLPack's C exchange API, which makes no Python object. */
#ifndef PYTHON_DLPACK_H
#define PYTHON_DLPACK_H

#include "runtime.h"

typedef struct dlpack_exchange dlpack_exchange;

/* That of a type of tensors, or NULL with no exception if it has none that can be used. */
const dlpack_exchange *dlpack_exchange_of(PyObject *type);

/* A tensor with more dimensions is rare enough to take a slower way. */
typedef struct dlpack_shape {
    int64_t extents[6];
} dlpack_shape;

/* Fills in the output, the dtype and the shape, which it copies to `shape`. False, with no
 * exception, unless the tensor is on the host, contiguous, and of one of Roundel's dtypes. */
bool dlpack_describe(const dlpack_exchange *exchange, PyObject *tensor, roundel_op *out,
                     dlpack_shape *shape);

#endif
