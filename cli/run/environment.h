/* The variables that ranks get. They are set in this process, for its next child to inherit. */
#ifndef CLI_RUN_ENVIRONMENT_H
#define CLI_RUN_ENVIRONMENT_H

#include "job_spec.h"
#include "signals.h"

/* A rank's place in the job. An agent gets these bytes as they are. */
typedef struct placement {
    int32_t rank;
    int32_t size;
    int32_t local_rank;
    int32_t local_size;
    int32_t cross_rank;
    int32_t cross_size;
    /* SIGUSR1 and SIGUSR2, if the job got them before this rank was there. */
    signal_mask early_signals;
} placement;

/* These return false on failure, and errno says why. */
bool export_number(const char *name, int value);
bool export_placement(const placement *placement);

/* Leaves alone what the user has set. 0 sets nothing. */
bool export_thread_count(int threads);

/* Gives NCCL this host's interface of ROUNDEL_IFACE, unless the user has chosen one for it. A rank
 * would do that when it joins, but its program may start NCCL before. The name is no use to other
 * hosts, so after `*is_exported` it must be withdrawn once the rank has started. */
bool export_nccl_interface(bool *is_exported);
void withdraw_nccl_interface(void);

/* Whether other hosts get this entry of the environment. */
bool is_forwarded(const char *assignment, const job_spec *spec);

#endif
