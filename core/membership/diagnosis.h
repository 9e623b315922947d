/* Decides whether a process that waits for an epoch should give up, and says why. Each gives
 * ROUNDEL_OK while it should go on waiting. */
#ifndef MEMBERSHIP_DIAGNOSIS_H
#define MEMBERSHIP_DIAGNOSIS_H

#include "agent_config.h"
#include "consensus.h"

/* It always fails. */
roundel_status diagnose_removal(const consensus *state, roundel_fault *fault);

roundel_status diagnose_joining(const consensus *state, const agent_config *config,
                                const options *options, bool has_met_other_key,
                                roundel_fault *fault);

/* It logs a warning once the wait has lasted `*warn_after` seconds, and then raises that. */
roundel_status diagnose_recovery(const consensus *state, const options *options, double *warn_after,
                                 roundel_fault *fault);

#endif
