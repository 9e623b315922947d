/* Chooses how a process finds the others: through a module, a store, PMI or an address. */
#ifndef BOOTSTRAP_MEET_H
#define BOOTSTRAP_MEET_H

#include "bootstrap.h"

/* Fills in `launch` and opens `rendezvous`, which start as zeros. `job` has the module that was
 * chosen, and gets the meeting if there is one. Close both that and `rendezvous` after a failure
 * too. */
roundel_status meet_as_rank(const roundel_config *config, const options *options, formed_job *job,
                            launch *launch, rendezvous *rendezvous, roundel_fault *fault);

/* The same for a reduction server, which never meets through a module. */
roundel_status meet_as_server(const roundel_config *config, const options *options, launch *launch,
                              rendezvous *rendezvous, roundel_fault *fault);

#endif
