/* Where an elastic process listens, and where it looks for its job.
 *
 * Each has a port of its own. All members on a host also share MASTER_PORT there, so a newcomer
 * needs to know only some host on which the job still runs. */
#ifndef MEMBERSHIP_AGENT_CONFIG_H
#define MEMBERSHIP_AGENT_CONFIG_H

#include "bootstrap/secret.h"
#include "contacts.h"
#include "message.h"

typedef struct agent_config {
    secret secret;
    /* It has neither an id nor a port yet. */
    node own;
    endpoint_list shared_hosts;
    int shared_port;
    /* It was told that the job is running already. */
    bool is_late;
    /* For the process that may create the job, how many start it, itself included. Otherwise 0. */
    int first_size;
    /* LOCAL_RANK, or -1. */
    int local_rank;
} agent_config;

/* It waits for MASTER_ADDR to resolve, as it may only once rank 0's container has started. */
roundel_status agent_config_read(agent_config *out, contacts *contacts,
                                 const roundel_config *config, const options *options,
                                 roundel_fault *fault);

#endif
