/* A trainer's dealings with its delegate: forming each group, and the commits between. */
#ifndef MEMBERSHIP_ASSEMBLY_H
#define MEMBERSHIP_ASSEMBLY_H

#include "delegate.h"

/* For a founder. It returns once that many are there, or enough of them and no more are coming. */
roundel_status assembly_await_founders(delegate *self, int founders, roundel_fault *fault);

/* Returns once this process is in an epoch that has yet to form. */
roundel_status assembly_await_epoch(delegate *self, uint64_t *epoch, roundel_fault *fault);

/* Connects that epoch's members to its rank 0. Close `star` whatever the result. */
roundel_status assembly_form_star(delegate *self, rendezvous *star, roundel_fault *fault);

/* The local rank that the process keeps for life, which is `first` if it has none yet. */
int assembly_keep_slot(delegate *self, int first);

/* The group has formed. `has_ended` must last until assembly_seek(), which gives that group up. */
void assembly_run(delegate *self, const atomic_bool *has_ended, double timeout);
void assembly_seek(delegate *self, bool after_timeout);

/* Seconds until newcomers are admitted again, or below zero, since they have been. */
double assembly_admits_in(delegate *self);

void assembly_note_commit(delegate *self, uint64_t epoch, bool is_leaving);

/* Whether this process is leaving or, as rank 0, knows of newcomers. */
bool assembly_wants_change(delegate *self, int rank);

#endif
