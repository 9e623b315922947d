#include "addresses.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "interfaces.h"

#define ADVICE "; set ROUNDEL_IFACE to an interface or a subnet that all hosts share"

/* The address that reached the rendezvous is known to work, which a host's name is not. Rank 0
 * takes the one at which another host reached it. */
static roundel_status propose(const rendezvous *rendezvous, const options *options,
                              const interface_list *own, endpoint *out, roundel_fault *fault)
{
    int peer = 0;

    while (rendezvous->rank == 0 && rendezvous->topology->hosts[peer] == 0)
        peer++;
    if (!endpoint_of_socket(rendezvous->star.streams[peer].stream.socket, out))
        return fail_errno(fault, "cannot find this host's address");
    if (options->iface[0] != '\0' &&
        interfaces_choose(own, options->iface, endpoint_family(out), out, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s=%s: %s", options->iface_variable,
                    quote(options->iface).string, fault->message);
    return ROUNDEL_OK;
}

static bool have_one_name(const topology *topology, int rank, int other)
{
    return strcmp(topology->host_names[topology->hosts[rank]].string,
                  topology->host_names[topology->hosts[other]].string) == 0;
}

/* Sandboxes on one machine's network count as hosts, and do have one name and address. */
static roundel_status check_peer(const rendezvous *rendezvous, const interface_list *own,
                                 const endpoint *all, int peer, roundel_fault *fault)
{
    endpoint near;

    if ((endpoint_is_loopback(&all[peer]) || interfaces_have(own, &all[peer])) &&
        !have_one_name(rendezvous->topology, rendezvous->rank, peer))
        return fail(
            fault, ROUNDEL_ERROR_INVALID, "%s gives the address %s, which this host has too" ADVICE,
            topology_label(rendezvous->topology, peer).string, endpoint_host(&all[peer]).string);
    if (!endpoint_is_link_local(&all[peer]) && !endpoint_facing(&all[peer], &near) &&
        (errno == ENETUNREACH || errno == EHOSTUNREACH || errno == EADDRNOTAVAIL ||
         errno == EAFNOSUPPORT))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "it has the address %s, and no route to %s, which is that of %s" ADVICE,
                    endpoint_host(&all[rendezvous->rank]).string, endpoint_host(&all[peer]).string,
                    topology_label(rendezvous->topology, peer).string);
    return ROUNDEL_OK;
}

/* Links connect on first use, so this finds now what would otherwise fail much later. */
static roundel_status check_hosts(const rendezvous *rendezvous, const interface_list *own,
                                  const endpoint *all, roundel_fault *fault)
{
    const int *hosts = rendezvous->topology->hosts;

    for (int peer = 0, host = 0; peer < rendezvous->size; peer++) {
        if (hosts[peer] == host && host++ != hosts[rendezvous->rank] &&
            check_peer(rendezvous, own, all, peer, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static roundel_status agree_across_hosts(rendezvous *rendezvous, const options *options,
                                         endpoint *all, roundel_fault *fault)
{
    endpoint proposed = endpoint_local("");
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    if (status == ROUNDEL_OK)
        status = propose(rendezvous, options, &own, &proposed, fault);
    status = rendezvous_exchange(rendezvous, status, &proposed, sizeof proposed, all, fault);

    /* Ranks beside rank 0 may have come over loopback. */
    if (rendezvous->topology->hosts[rendezvous->rank] == 0 && options->iface[0] == '\0')
        all[rendezvous->rank] = all[0];
    if (status == ROUNDEL_OK)
        status = rendezvous_agree(rendezvous, check_hosts(rendezvous, &own, all, fault), fault);
    free(own.items);
    return status;
}

roundel_status addresses_agree(rendezvous *rendezvous, const options *options, endpoint_text *out,
                               roundel_fault *fault)
{
    *out =
        rendezvous->topology->host_count == 1 ? (endpoint_text){"127.0.0.1"} : (endpoint_text){""};
    if (rendezvous->topology->host_count == 1 || rendezvous->meeting != NULL)
        return ROUNDEL_OK;

    endpoint *all = calloc((size_t)rendezvous->size, sizeof *all);
    if (all == NULL)
        return fail_no_memory(fault);

    roundel_status status = agree_across_hosts(rendezvous, options, all, fault);
    if (status == ROUNDEL_OK)
        *out = endpoint_host(&all[rendezvous->rank]);
    free(all);
    return status;
}
