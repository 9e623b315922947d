/* Puts NCCL on the network that ROUNDEL_IFACE names. */
#ifndef BOOTSTRAP_NCCL_NETWORK_H
#define BOOTSTRAP_NCCL_NETWORK_H

#include "fault.h"
#include "options/options.h"

/* Adds NCCL_SOCKET_IFNAME to the process's environment for good, unless it has a value already or
 * the host has no such interface. Other threads may read the environment meanwhile. */
roundel_status nccl_network_select(const options *options, roundel_fault *fault);

#endif
