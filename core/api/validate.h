#ifndef API_VALIDATE_H
#define API_VALIDATE_H

#include "model/request.h"

/* Checks a caller's operation and describes it as a request, which borrows its name and shape. A
 * request without a shape points at its own count. */
roundel_status request_from_op(request *out, const roundel_op *op, int rank, int size,
                               roundel_fault *fault);

#endif
