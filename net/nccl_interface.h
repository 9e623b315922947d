/* NCCL opens sockets of its own, and takes their interface from a variable and in no other way. */
#ifndef NET_NCCL_INTERFACE_H
#define NET_NCCL_INTERFACE_H

#include <net/if.h>
#include <stdbool.h>

#include "fault.h"

#define NCCL_INTERFACE_VARIABLE "NCCL_SOCKET_IFNAME"

typedef struct nccl_interface {
    char string[1 + IF_NAMESIZE];
} nccl_interface;

/* Whether the variable has a value, in the environment or in one of NCCL's configuration files. */
bool nccl_interface_is_given(void);

/* Finds the value that names what interfaces_choose() takes for `wanted` on this host. It fails
 * with ROUNDEL_ERROR_INVALID if the host has none of those. */
roundel_status nccl_interface_for(const char *wanted, nccl_interface *out, roundel_fault *fault);

#endif
