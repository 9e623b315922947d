/* Where rank 0 waits for the others, and how they find it: at the launcher's address, or through a
 * notice in a store. */
#ifndef BOOTSTRAP_LOCATOR_H
#define BOOTSTRAP_LOCATOR_H

#include "listeners.h"
#include "secret.h"
#include "store/store.h"

typedef struct locator {
    const launch *launch;
    const options *options;
    /* NULL if the launch says where. */
    store *store;
    /* Found by the calls below. */
    secret secret;
    /* For rank 0: why the others might not come. Its status is ROUNDEL_OK if there is no reason. */
    roundel_fault address_warning;
} locator;

/* Rank 0's side. The sockets are the caller's to close, whatever the result. */
roundel_status locator_listen(locator *self, listeners *out, roundel_fault *fault);

/* Where to call. */
typedef struct candidates {
    /* Without any, there may be some later. */
    endpoint_list hosts;
    /* Zeros if the hosts are whole as they are. */
    port_range ports;
    /* How long a process with another secret has to answer there, to be taken for rank 0. */
    double wrong_key_seconds;
} candidates;

/* The others' side, for each attempt. If there are no hosts yet, `fault` says why. */
roundel_status locator_find(locator *self, candidates *out, roundel_fault *fault);

#endif
