/* Reads a tensor through DLPack's C exchange API, which makes no Python object. */
#ifndef PYTHON_DLPACK_H
#define PYTHON_DLPACK_H

#include "runtime.h"

typedef struct dlpack_exchange dlpack_exchange;

/* That of a type of tensors, or NULL with no exception if it has none that can be used. */
const dlpack_exchange *dlpack_exchange_of(PyObject *type);

/* Fills in the output, the shape and the dtype, all of which the tensor goes on owning. False, with
 * no exception, unless it is on the host, contiguous, and of one of Roundel's dtypes. */
bool dlpack_describe(const dlpack_exchange *exchange, PyObject *tensor, roundel_op *out);

#endif
