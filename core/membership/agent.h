/* The thread that takes part in consensus for an elastic process, from its first group to its last.
 * It answers however busy the trainer is, which is what tells a slow rank from a lost one.
 *
 * The calls here are for the trainer's thread. */
#ifndef MEMBERSHIP_AGENT_H
#define MEMBERSHIP_AGENT_H

#include <stdatomic.h>

#include "bootstrap/rendezvous.h"

typedef struct agent agent;

/* Starts to join the job or, failing that, to create it. A failure leaves nothing to stop. */
roundel_status agent_start(const roundel_config *config, const options *options, agent **out,
                           roundel_fault *fault);
/* It frees the agent too. NULL is ignored. */
void agent_stop(agent *self);

/* As they were given. */
const options *agent_options(const agent *self);

/* Returns once this process is in an epoch that has yet to form. */
roundel_status agent_await_epoch(agent *self, uint64_t *epoch, roundel_fault *fault);

/* Connects that epoch's members to its rank 0. A failure leaves nothing to close. */
roundel_status agent_open_rendezvous(agent *self, rendezvous *out, roundel_fault *fault);

/* The local rank that the process keeps for life, which is `first` if it has none yet. */
int agent_keep_local_rank(agent *self, int first);

/* The group has formed. `has_ended` must last until agent_recover(), which gives that group up. */
void agent_run(agent *self, const atomic_bool *has_ended, double timeout);
void agent_recover(agent *self, bool after_timeout);

/* Seconds until newcomers are admitted again. It is negative once they are. */
double agent_admits_in(agent *self);

void agent_note_commit(agent *self, uint64_t epoch, bool is_leaving);

/* As consensus_wants_change(). */
bool agent_wants_change(agent *self);

#endif
