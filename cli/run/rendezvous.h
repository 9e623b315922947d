/* Chooses MASTER_ADDR and MASTER_PORT, at which rank 0 will wait for the other ranks. */
#ifndef CLI_RUN_RENDEZVOUS_H
#define CLI_RUN_RENDEZVOUS_H

#include <limits.h>

#include "endpoint.h"
#include "fault.h"

/* Takes a free port, within ROUNDEL_PORTS, and keeps other programs from being given it. The
 * socket never listens, so rank 0 can, and there is no moment at which the port is free. It
 * covers every address, since the program may be one that listens on them all, as PyTorch does. */
roundel_status rendezvous_reserve_port(bool is_single_host, int *socket, int *port,
                                       roundel_fault *fault);

/* Tells one host from another, whatever they are called. An agent sends these bytes as they are. */
typedef struct host_identity {
    endpoint_text address;
    /* This names its kernel and network namespace, and is empty where /proc is hidden. */
    char network[96];
    char name[HOST_NAME_MAX + 1];
} host_identity;

/* Returns this host's identity, with the loopback address. */
host_identity host_identity_local(void);

/* Finds the address at which other hosts are likeliest to reach this one: that of ROUNDEL_IFACE, or
 * else `known`, which may be NULL, or else that of the best interface. */
roundel_status rendezvous_address(const endpoint *known, endpoint_text *out, roundel_fault *fault);

bool host_identity_is_same(const host_identity *self, const host_identity *other);

/* Whether `caller` would reach only itself at the address of `called`. */
bool host_addresses_collide(const host_identity *caller, const host_identity *called);

#endif
