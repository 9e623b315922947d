/* Who this process is in its job, and where it meets the others. */
#ifndef BOOTSTRAP_LAUNCH_H
#define BOOTSTRAP_LAUNCH_H

#include <stdbool.h>

#include "fault.h"

typedef struct launch {
    int rank;
    int size;
    /* The launcher says that every rank is on this host. */
    bool one_host;
    char address[256];
    /* 0 if the ranks meet on a local socket instead, which is named after `job_tag`. */
    int port;
    uint64_t job_tag;
} launch;

/* What `config` leaves at zero comes from the environment. */
roundel_status launch_discover(launch *self, const roundel_config *config, roundel_fault *fault);

#endif
