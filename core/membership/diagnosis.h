/* Decides whether a process that waits for an epoch should give up, and says why. Each gives
 * ROUNDEL_OK while it should go on waiting. */
#ifndef MEMBERSHIP_DIAGNOSIS_H
#define MEMBERSHIP_DIAGNOSIS_H

#include "agent_config.h"
#include "consensus.h"

/* One wait, which it also warns of as it goes on. */
typedef struct diagnosis {
    const consensus *state;
    const agent_config *config;
    const options *options;
    double warn_after;
    /* When it last heard of a job that could admit it, or else began. */
    double fitted_at;
} diagnosis;

diagnosis diagnosis_begin(const consensus *state, const agent_config *config,
                          const options *options);

/* It always fails. */
roundel_status diagnose_removal(const consensus *state, roundel_fault *fault);

/* For a wait that has succeeded. Rank 0 says whom the epoch has left out. */
void diagnose_epoch(const diagnosis *self);

roundel_status diagnose_joining(diagnosis *self, bool has_met_other_key, roundel_fault *fault);
roundel_status diagnose_recovery(diagnosis *self, roundel_fault *fault);

#endif
