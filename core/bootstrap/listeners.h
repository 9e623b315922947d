/* Listening for ranks that do not know each other yet, on only the addresses that they will call.
 */
#ifndef BOOTSTRAP_LISTENERS_H
#define BOOTSTRAP_LISTENERS_H

#include "interfaces.h"

/* Adds this host's addresses at which calls to `called` arrive: those of them that it has, or else
 * those that face them, since a service or a gateway stands in front. */
void listeners_add_called(endpoint_list *out, const endpoint_list *called,
                          const interface_list *own);

/* The same, and `iface` if the host has none of `called`. If that is empty, has no route or is only
 * loopback, other hosts' calls may arrive anywhere. Then it adds the default routes' addresses if
 * there is an `iface`, and else makes the list one wildcard, as it does when one is called. */
roundel_status listeners_choose(endpoint_list *out, const endpoint_list *called, const char *iface,
                                roundel_fault *fault);

typedef struct listeners {
    int sockets[MAX_ENDPOINTS];
    int count;
    int port;
} listeners;

/* Both listen on one port at all of `hosts`, which is not empty, or else leave nothing open and
 * give false with errno set. They follow endpoint_listen_within() and endpoint_listen_shared(). */
bool listeners_open_within(listeners *out, const endpoint_list *hosts, port_range ports);
bool listeners_open_shared(listeners *out, const endpoint_list *hosts, int port);

/* It keeps errno. */
void listeners_close(listeners *self);

#endif
