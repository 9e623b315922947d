/* Measures the bandwidth of the hosts and of each reduction server, while a job forms. */
#ifndef BOOTSTRAP_SERVER_RATES_H
#define BOOTSTRAP_SERVER_RATES_H

#include "machine.h"
#include "path.h"

/* Every member calls it. `out` gets what shares_divide() takes, alike on all. */
roundel_status server_rates_measure(double *out, const route *route, rendezvous *rendezvous,
                                    const machine *machines, const path *path,
                                    roundel_fault *fault);

#endif
