/* Who this process is in its job, and where it meets the others. */
#ifndef BOOTSTRAP_LAUNCH_H
#define BOOTSTRAP_LAUNCH_H

#include <stdbool.h>

#include "handshake.h"

typedef struct launch {
    int rank;
    int size;
    bool has_launcher;
    bool launcher_is_mpi;
    /* The launcher says that every rank is on this host. */
    bool one_host;
    char address[256];
    /* 0 if the ranks meet on a local socket instead, which is named after `job_tag`. The launcher's
     * variables give both that and the key, and the name reveals nothing of the key. */
    int port;
    uint64_t job_tag;
    job_key job_key;
    /* The launcher is MPI's, and gave no other way to meet. */
    bool needs_mpi;
} launch;

/* In both, what `config` leaves at zero comes from the environment. The second follows the first,
 * and after it has failed `needs_mpi` may be set. */
roundel_status launch_identify(launch *self, const roundel_config *config, roundel_fault *fault);
roundel_status launch_find_meeting_place(launch *self, const roundel_config *config,
                                         roundel_fault *fault);

#endif
