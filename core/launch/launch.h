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

/* Where the launcher serves PMI-1. */
typedef enum pmi_offer {
    PMI_NOWHERE,
    PMI_AT_DESCRIPTOR,
    /* Its handshake also gives the size. */
    PMI_AT_PORT,
    /* At a descriptor, but it cannot be shared with an MPI library. */
    PMI_OF_SLURM
} pmi_offer;

enum {
    /* A reduction server's, until rank 0 has given it a number. */
    RANK_OF_SERVER = -1
};

typedef struct launch {
    int rank;
    /* 0 while the launcher has given only a rank, and for a server. */
    int size;
    /* How many rank 0 is to wait for. */
    int servers;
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
    /* Nothing has given a place to meet, so what is left is MPI, or `pmi`. */
    bool is_unplaced;
    pmi_offer pmi;
} launch;

/* In both, what `config` leaves at zero comes from the environment. The second follows the first,
 * and after it has failed `is_unplaced` may be set. A port of its own choice is within `allowed`.
 */
roundel_status launch_identify(launch *self, const roundel_config *config, roundel_fault *fault);
roundel_status launch_find_meeting_place(launch *self, const roundel_config *config,
                                         port_range allowed, roundel_fault *fault);

/* Only the address and the port, either of which may be left unset, for a job that may grow. */
roundel_status launch_find_given_place(launch *self, const roundel_config *config,
                                       port_range allowed, roundel_fault *fault);

/* For a launch without a size: takes one that has been learnt, or says what to set. */
void launch_set_size(launch *self, int size);
roundel_status launch_refuse_missing_size(const launch *self, roundel_fault *fault);

/* Names the variables that were seen, and those that would give a place to meet. */
roundel_status launch_refuse_missing_place(const launch *self, roundel_fault *fault);

/* Chooses a local socket and gives true, if all ranks are on this host and have a name in common,
 * from the launcher's variables or from the process that serves PMI_FD. */
bool launch_meet_locally(launch *self);

bool launch_is_by_mpi(const launch *self);
bool launch_is_by_roundel_run(const launch *self);

/* Fails if the launcher has seen a rank exit, for which there is then no use in waiting. */
roundel_status launch_check_other_ranks(const launch *self, roundel_fault *fault);

#endif
