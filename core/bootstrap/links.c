#include "links.h"

#include <stdlib.h>

#include "macros.h"

/* What a job of one cuts its chunks by. */
enum {
    LONE_WINDOW = 1 << 20
};

/* TCP's window is only a preference, and it was opened before the path was measured. */
static uint64_t window_of(const route *route, size_t least)
{
    size_t window = route->transport->window(route->link);

    return route->transport == &tcp_transport ? MAX(window, least) : window;
}

static roundel_status agree_on_window(routes *routes, rendezvous *rendezvous, size_t least,
                                      roundel_fault *fault)
{
    uint64_t *windows = calloc((size_t)rendezvous->size, sizeof *windows);
    uint64_t own = UINT64_MAX;

    if (windows == NULL)
        return fail_no_memory(fault);
    for (const route *each = routes->by; each < routes->by + ROUTE_COUNT; each++) {
        uint64_t window = each->link != NULL ? window_of(each, least) : own;

        own = MIN(own, window);
    }

    roundel_status status =
        rendezvous_exchange(rendezvous, ROUNDEL_OK, &own, sizeof own, windows, fault);
    for (int rank = 0; rank < rendezvous->size; rank++)
        own = MIN(own, windows[rank]);
    routes->window = own;
    free(windows);
    return status;
}

static roundel_status connect_route(routes *routes, int index, const roundel_transport *transport,
                                    rendezvous *rendezvous, const roundel_link_config *config,
                                    roundel_fault *fault)
{
    roundel_card *cards = calloc((size_t)rendezvous->size, sizeof *cards);
    roundel_link *link = NULL;
    roundel_card card = {0};

    if (cards == NULL) {
        rendezvous->broken = true;
        return fail_no_memory(fault);
    }

    /* A server has no peer on its host, and only keeps step with those who have. */
    bool takes_part = index == ROUTE_REMOTE || !topology_is_server(routes->topology, routes->rank);
    roundel_status status = takes_part ? transport->probe(fault) : ROUNDEL_OK;
    roundel_link_config own = *config;
    own.channels = transport->mapping != NULL ? MAPPED_CHANNEL_COUNT : STREAM_CHANNEL_COUNT;
    if (takes_part && status == ROUNDEL_OK)
        status = transport->open(&own, &card, &link, fault);
    status = rendezvous_exchange(rendezvous, status, &card, sizeof card, cards, fault);
    for (int round = 0; round < transport->connect_rounds && status == ROUNDEL_OK; round++)
        status = rendezvous_agree(
            rendezvous, takes_part ? transport->connect(link, cards, round, fault) : ROUNDEL_OK,
            fault);

    if (status == ROUNDEL_OK)
        routes->by[index] = (route){transport, link};
    else if (link != NULL)
        transport->close(link);
    free(cards);
    return status;
}

static roundel_status connect_local(routes *routes, rendezvous *rendezvous,
                                    const roundel_link_config *config, const options *options,
                                    roundel_fault *fault)
{
    if (connect_route(routes, ROUTE_LOCAL, &shm_transport, rendezvous, config, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    if (rendezvous->broken)
        return fault->status;
    if (options->transport.choice == TRANSPORT_SHM)
        return fail(fault, fault->status, "ROUNDEL_TRANSPORT=shm: %s", fault->message);
    if (rendezvous->rank == 0 && !routes->local_is_for_control)
        log_line(options, LOG_WARNING, "using TCP within hosts, because shared memory failed on %s",
                 fault->message);
    return ROUNDEL_OK;
}

static roundel_status refuse_hosts(const topology *topology, const char *name, roundel_fault *fault)
{
    int elsewhere = 0;

    while (topology->hosts[elsewhere] == 0)
        elsewhere++;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "ROUNDEL_TRANSPORT=%s, but %s and %s are on different hosts or in different "
                "network namespaces; use auto",
                name, topology_label(topology, 0).string,
                topology_label(topology, elsewhere).string);
}

/* The one that ROUNDEL_TRANSPORT names for host memory, or NULL. */
static const roundel_transport *asked_for(const formed_job *job, const options *options)
{
    if (options->transport.choice == TRANSPORT_SHM)
        return &shm_transport;
    if (options->transport.choice == TRANSPORT_TCP)
        return &tcp_transport;
    return job->module.write != NULL ? &job->module : NULL;
}

static roundel_status connect_remote(formed_job *job, const roundel_transport *asked,
                                     rendezvous *rendezvous, roundel_link_config config,
                                     roundel_fault *fault)
{
    const roundel_transport *transport = asked != NULL ? asked : &tcp_transport;

    job->reasons[ROUTE_REMOTE] = asked != NULL                  ? ASKED_FOR
                                 : job->topology.host_count > 1 ? "between hosts"
                                                                : "as shared memory failed";
    if (asked == NULL && rendezvous->meeting != NULL && job->topology.host_count > 1) {
        transport = rendezvous->meeting_transport;
        job->reasons[ROUTE_REMOTE] = "between hosts, as the ranks met through it";
    }
    if (transport->meet == NULL)
        config.meeting = NULL;
    config.size = topology_members(&job->topology);
    return connect_route(&job->routes, ROUTE_REMOTE, transport, rendezvous, &config, fault);
}

/* A module's window is its own, so it would gain nothing. */
static roundel_status measure_path(formed_job *job, rendezvous *rendezvous, roundel_fault *fault)
{
    const route *remote = &job->routes.by[ROUTE_REMOTE];

    if (remote->transport == &tcp_transport)
        return path_measure_bandwidth(&job->path, remote, rendezvous, fault);
    job->path = (path){0};
    return ROUNDEL_OK;
}

roundel_status links_connect(formed_job *job, rendezvous *rendezvous, roundel_link_config config,
                             const options *options, roundel_fault *fault)
{
    const topology *topology = &job->topology;
    const roundel_transport *asked = asked_for(job, options);
    routes *routes = &job->routes;

    routes->window = LONE_WINDOW;
    if (topology->size == 1)
        return ROUNDEL_OK;
    if (asked != NULL && asked->local_only && topology->host_count > 1)
        return refuse_hosts(topology, asked->name, fault);

    routes->local_is_for_control = asked != NULL && asked->polls;
    job->reasons[ROUTE_LOCAL] = asked == NULL  ? "within each host"
                                : asked->polls ? "for control within each host"
                                               : ASKED_FOR;

    config.least_window = path_least_window(&job->path);
    /* The path between hosts sets the size of shared memory, so it comes first. */
    if (topology->host_count > 1 &&
        (connect_remote(job, asked, rendezvous, config, fault) != ROUNDEL_OK ||
         measure_path(job, rendezvous, fault) != ROUNDEL_OK))
        return fault->status;
    config.least_window = path_least_window(&job->path);
    routes->hop_bytes = path_hop_bytes(&job->path);

    if ((asked == NULL || asked == &shm_transport || asked->polls) &&
        topology->host_count < topology->size &&
        connect_local(routes, rendezvous, &config, options, fault) != ROUNDEL_OK)
        return fault->status;
    if (topology->host_count == 1 &&
        (routes->by[ROUTE_LOCAL].link == NULL || routes->local_is_for_control) &&
        connect_remote(job, asked, rendezvous, config, fault) != ROUNDEL_OK)
        return fault->status;
    return agree_on_window(routes, rendezvous, config.least_window, fault);
}
