/* Where an elastic process listens, and where it looks for its job.
 *
 * Each has a port of its own. All members on a host also share MASTER_PORT there, so a newcomer
 * needs to know only some host on which the job still runs. */
#ifndef MEMBERSHIP_AGENT_CONFIG_H
#define MEMBERSHIP_AGENT_CONFIG_H

#include "bootstrap/secret.h"
#include "endpoint.h"

typedef struct agent_config {
    secret secret;
    endpoint_list contacts;
    /* It has no port yet. */
    endpoint own_address;
    endpoint shared_address;
    /* It was told that the job is running already. */
    bool is_late;
    int launch_rank;
    /* For the process that creates the job, how many start it, itself included. Otherwise 0. */
    int first_size;
    /* LOCAL_RANK, or -1. */
    int local_rank;
} agent_config;

roundel_status agent_config_read(agent_config *out, const roundel_config *config,
                                 const options *options, roundel_fault *fault);

#endif
