/* This host's network interfaces. */
#ifndef NET_INTERFACES_H
#define NET_INTERFACES_H

#include <net/if.h>

#include "array.h"
#include "endpoint.h"
#include "fault.h"

/* One address of an interface that is up. */
typedef struct interface {
    char name[IF_NAMESIZE];
    endpoint address;
} interface;

typedef ARRAY(interface) interface_list;

/* Lists first those that other hosts are likeliest to reach: the one with the default route leads,
 * and loopback and link-local addresses trail. Free `out->items` whatever the result. */
roundel_status interfaces_list(interface_list *out, roundel_fault *fault);

bool interfaces_have(const interface_list *list, const endpoint *address);

/* Whether a default route leaves from that address of this host. */
bool interfaces_is_default(const endpoint *address);

/* `wanted` is names, addresses or subnets with commas between them, and the first that this host
 * has counts. It takes an address of `family` if there is a choice. */
roundel_status interfaces_choose(const interface_list *list, const char *wanted, int family,
                                 endpoint *out, roundel_fault *fault);

#endif
