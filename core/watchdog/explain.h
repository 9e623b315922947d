/* Says in one line why a job stands still. The line stays short however large the job is. */
#ifndef WATCHDOG_EXPLAIN_H
#define WATCHDOG_EXPLAIN_H

#include "report_set.h"

void explain_divergence(const report_set *self, text *out);

/* The reports have to be answers to a query about `oldest`. */
void explain_lateness(const report_set *self, const op_ref *oldest, text *out);

#endif
