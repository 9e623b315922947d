/* What would help a job that waits for its network, and by about how much. */
#ifndef REPORT_REMEDIES_H
#define REPORT_REMEDIES_H

#include "profile.h"
#include "text.h"

/* Adds a sentence. `step` is a step's wall time, of which the ranks wait `blocked` for their data.
 */
void remedies_add(const profile *profile, double step, double blocked, text *out);

#endif
