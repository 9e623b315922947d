/* Eager messages over streams, for ordered mode: the digest and a tiny input take one hop together.
 * A message says how long it is, since ranks whose digests differ may differ in that too. */
#ifndef LANE_EAGER_STREAM_H
#define LANE_EAGER_STREAM_H

#include "eager.h"

/* It is the same on all members. */
bool eager_stream_reaches(const routes *routes, const team *team);

/* As eager_advance(), for an exchange that has a digest. It also borrows the scratch memory. */
outcome eager_stream_advance(eager_exchange *self, transfer *transfer, const kernel_set *kernels,
                             roundel_fault *fault);

#endif
