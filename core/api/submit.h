/* Each reports its failure as the thread's last error. */
#ifndef API_SUBMIT_H
#define API_SUBMIT_H

#include "group.h"

/* Submits an op group on behalf of the public `function`. With handles, it then waits up to
 * `seconds` for the last operation. */
roundel_status submit_ops(roundel_group *group, const char *function, const roundel_op *ops,
                          int count, roundel_request **out, double seconds);

/* As roundel_wait(), which makes the request's own stream wait. */
roundel_status submit_wait_on_stream(request *request, void *stream);

/* For a request that lives on the caller's stack. */
roundel_status submit_and_wait(roundel_group *group, request *request);

#endif
