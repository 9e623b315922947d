/* The address and port at which rank 0 will wait for the others. */
#ifndef CLI_RUN_RECEPTION_H
#define CLI_RUN_RECEPTION_H

#include <limits.h>

#include "endpoint.h"
#include "fault.h"

/* Takes a free port, within ROUNDEL_PORTS, and keeps other programs from being given it. The
 * socket never listens, so rank 0 can, and there is no moment at which the port is free. */
roundel_status reception_reserve(bool is_alone, int *socket, int *port, roundel_fault *fault);

/* An agent sends it as it is. */
typedef struct whereabouts {
    endpoint_text address;
    /* Its kernel and network namespace. Empty where /proc is hidden. */
    char network[96];
    char name[HOST_NAME_MAX + 1];
} whereabouts;

/* This host's, at loopback. */
whereabouts reception_here(void);

/* The address at which other hosts are likeliest to reach this one: that of ROUNDEL_IFACE, or else
 * `known`, which may be NULL, or else that of the best interface. */
roundel_status reception_address(const endpoint *known, endpoint_text *out, roundel_fault *fault);

bool reception_is_one_host(const whereabouts *self, const whereabouts *other);

/* Whether `caller` would reach only itself at the address of `called`. */
bool reception_leads_back(const whereabouts *caller, const whereabouts *called);

#endif
