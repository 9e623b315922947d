/* The waits of a thread that wants its process's next group. */
#ifndef MEMBERSHIP_ASSEMBLY_H
#define MEMBERSHIP_ASSEMBLY_H

#include "delegate.h"

/* For a founder. It returns once that many are there, or enough of them and no more are coming. */
roundel_status assembly_await_founders(delegate *self, int founders, roundel_fault *fault);

/* Returns once this process is in an epoch that has yet to form. */
roundel_status assembly_await_epoch(delegate *self, uint64_t *epoch, roundel_fault *fault);

/* Connects that epoch's members to its rank 0. Close `star` whatever the result. */
roundel_status assembly_form_star(delegate *self, rendezvous *star, roundel_fault *fault);

#endif
