/* Who this process is in its job, and where it meets the others. */
#ifndef LAUNCH_LAUNCH_H
#define LAUNCH_LAUNCH_H

#include <stdbool.h>

#include "fault.h"
#include "key.h"
#include "parse.h"
#include "variables.h"

typedef enum meeting_way {
    /* Rank 0 listens at the address, on one of the ports. */
    BY_PORT,
    /* All are on this host, and rank 0's socket is named after the job's tag. */
    BY_LOCAL_SOCKET,
    /* The port is taken by torchrun's store. */
    BY_TORCHRUN_STORE
} meeting_way;

typedef struct launch {
    int rank;
    int size;
    /* NULL if none started this process, or the caller has given its rank. */
    const struct launcher *launcher;
    /* It says that every rank is on this host. */
    bool one_host;
    /* MASTER_ADDR and MASTER_PORT belong to a launcher further out. */
    bool is_nested;
    /* Its variables give both. The tag reveals nothing of the key, and is 0 if they give none. */
    uint64_t job_tag;
    job_key job_key;
    /* They are the same on all hosts. */
    bool job_key_is_common;

    meeting_way way;
    char address[ADDRESS_BYTES];
    port_range ports;
    /* For messages: what gave the address. */
    const char *source;
    /* The launcher is MPI's, and gave no other way to meet. */
    bool needs_mpi;
} launch;

/* In both, what `config` leaves at zero comes from the environment. The second follows the first,
 * and after it has failed `needs_mpi` may be set. A port of its own choice is within `allowed`. */
roundel_status launch_identify(launch *self, const roundel_config *config, roundel_fault *fault);
roundel_status launch_find_meeting_place(launch *self, const roundel_config *config,
                                         port_range allowed, roundel_fault *fault);

/* Only the address and the port, either of which may be left unset, for a job that may grow. */
roundel_status launch_find_given_place(launch *self, const roundel_config *config,
                                       port_range allowed, roundel_fault *fault);

bool launch_is_by_mpi(const launch *self);

#endif
