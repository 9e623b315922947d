#ifndef NEGOTIATION_MISMATCH_H
#define NEGOTIATION_MISMATCH_H

#include "ready_entry.h"

/* Says how the ranks of a complete ready entry disagree, the fewest first:
 *
 *   allreduce "w": rank 2 (node7) gave shape [512, 10]; ranks 0-1, 3 gave [256, 10]
 *
 * If a rank refused its own operation, that is the reason instead. It reorders the ready entry's
 * claims.
 */
void explain_mismatch(ready_entry *ready, const topology *topology, rejection *rejection);

#endif
