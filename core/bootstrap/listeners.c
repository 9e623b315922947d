#include "listeners.h"

#include <stdlib.h>

#include "descriptor.h"
#include "macros.h"

enum {
    /* The kernel's choice is free at one address, and seldom taken at another. */
    FREE_PORT_ATTEMPTS = 16
};

/* Which addresses */

static bool has_wildcard(const endpoint_list *list)
{
    for (int i = 0; i < list->count; i++) {
        if (endpoint_is_anywhere(&list->items[i]))
            return true;
    }
    return false;
}

/* All of 127.0.0.0/8 is a host's own, while ::1 goes if IPv6 is turned off. */
static bool is_own(const endpoint *address, const interface_list *own)
{
    return interfaces_have(own, address) ||
           (endpoint_family(address) == AF_INET && endpoint_is_loopback(address));
}

static bool add_own(endpoint_list *out, const endpoint_list *called, const interface_list *own)
{
    bool has_routable = false;

    for (const endpoint *each = called->items; each < called->items + called->count; each++) {
        if (is_own(each, own)) {
            endpoint_list_add(out, each);
            has_routable |= !endpoint_is_loopback(each);
        }
    }
    return has_routable;
}

static bool add_facing(endpoint_list *out, const endpoint_list *called)
{
    bool has_any = false;

    for (const endpoint *each = called->items; each < called->items + called->count; each++) {
        endpoint near;

        if (endpoint_facing(each, &near) && !endpoint_is_loopback(&near)) {
            endpoint_list_add(out, &near);
            has_any = true;
        }
    }
    return has_any;
}

void listeners_add_called(endpoint_list *out, const endpoint_list *called,
                          const interface_list *own)
{
    if (!add_own(out, called, own))
        (void)add_facing(out, called);
}

/* ROUNDEL_IFACE often names a fast network, while names and services lead to the ordinary one. */
static void add_default_routes(endpoint_list *out, const interface_list *own)
{
    for (size_t i = 0; i < own->count; i++) {
        if (interfaces_is_default(&own->items[i].address))
            endpoint_list_add(out, &own->items[i].address);
    }
}

/* An interface that is missing is reported later, when all ranks can hear of it. */
static bool add_interface(endpoint_list *out, const char *iface, const interface_list *own)
{
    static const int families[] = {AF_INET, AF_INET6};
    roundel_fault ignored;
    endpoint chosen;

    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (interfaces_choose(own, iface, families[i], &chosen, &ignored) != ROUNDEL_OK)
            return false;
        endpoint_list_add(out, &chosen);
    }
    return true;
}

static bool choose(endpoint_list *out, const endpoint_list *called, const char *iface,
                   const interface_list *own)
{
    if (has_wildcard(called))
        return false;
    if (add_own(out, called, own))
        return true;

    bool has_interface = add_interface(out, iface, own);
    if (add_facing(out, called))
        return true;
    add_default_routes(out, own);
    return has_interface;
}

roundel_status listeners_choose(endpoint_list *out, const endpoint_list *called, const char *iface,
                                roundel_fault *fault)
{
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    if (status == ROUNDEL_OK && !choose(out, called, iface, &own))
        *out = (endpoint_list){{endpoint_anywhere()}, 1};
    free(own.items);
    return status;
}

/* Their sockets */

void listeners_close(listeners *self)
{
    while (self->count > 0)
        descriptor_close(&self->sockets[--self->count]);
}

static bool open_the_rest(listeners *self, const endpoint_list *hosts,
                          int (*open)(const endpoint *))
{
    for (; self->count < hosts->count; self->count++) {
        endpoint at = endpoint_at_port(hosts->items[self->count], self->port);

        self->sockets[self->count] = open(&at);
        if (self->sockets[self->count] < 0) {
            listeners_close(self);
            return false;
        }
    }
    return true;
}

bool listeners_open_within(listeners *out, const endpoint_list *hosts, port_range ports)
{
    *out = (listeners){0};
    for (int attempts = 0; attempts < FREE_PORT_ATTEMPTS && ports.first <= ports.last;) {
        endpoint first = hosts->items[0];
        int socket = endpoint_listen_within(&first, ports);

        if (socket < 0)
            return false;
        *out = (listeners){{socket}, 1, endpoint_port(&first)};
        if (open_the_rest(out, hosts, endpoint_listen))
            return true;
        if (errno != EADDRINUSE)
            return false;
        if (ports.first == 0)
            attempts++;
        else
            ports.first = out->port + 1;
    }
    return false;
}

bool listeners_open_shared(listeners *out, const endpoint_list *hosts, int port)
{
    *out = (listeners){.port = port};
    return open_the_rest(out, hosts, endpoint_listen_shared);
}
