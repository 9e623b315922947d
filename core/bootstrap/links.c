#include "links.h"

#include <stdlib.h>

#include "macros.h"

extern const roundel_transport shm_transport;
extern const roundel_transport tcp_transport;

const roundel_transport *const built_in_transports[ROUTE_COUNT] = {
    [ROUTE_LOCAL] = &shm_transport,
    [ROUTE_REMOTE] = &tcp_transport,
};

/* What a job of one cuts its chunks by. */
enum {
    LONE_WINDOW = 1 << 20
};

static roundel_status agree_on_window(routes *routes, rendezvous *star, roundel_fault *fault)
{
    uint64_t *windows = calloc((size_t)star->size, sizeof *windows);
    uint64_t own = UINT64_MAX;

    if (windows == NULL)
        return fail_no_memory(fault);
    for (const route *each = routes->by; each < routes->by + ROUTE_COUNT; each++) {
        uint64_t window = each->link != NULL ? each->transport->window(each->link) : own;

        own = MIN(own, window);
    }

    roundel_status status = rendezvous_exchange(star, ROUNDEL_OK, &own, sizeof own, windows, fault);
    for (int rank = 0; rank < star->size; rank++)
        own = MIN(own, windows[rank]);
    routes->window = own;
    free(windows);
    return status;
}

static roundel_status connect_route(routes *routes, int index, rendezvous *star,
                                    const roundel_link_config *config, roundel_fault *fault)
{
    const roundel_transport *transport = built_in_transports[index];
    roundel_card *cards = calloc((size_t)star->size, sizeof *cards);
    roundel_link *link = NULL;
    roundel_card card = {0};

    if (cards == NULL) {
        star->broken = true;
        return fail_no_memory(fault);
    }

    roundel_status status = transport->probe(fault);
    if (status == ROUNDEL_OK)
        status = transport->open(config, &card, &link, fault);
    status = rendezvous_exchange(star, status, &card, sizeof card, cards, fault);
    for (int round = 0; round < transport->connect_rounds && status == ROUNDEL_OK; round++)
        status = rendezvous_agree(star, transport->connect(link, cards, round, fault), fault);

    if (status == ROUNDEL_OK)
        routes->by[index] = (route){transport, link};
    else if (link != NULL)
        transport->close(link);
    free(cards);
    return status;
}

static roundel_status connect_local(routes *routes, rendezvous *star,
                                    const roundel_link_config *config, const options *options,
                                    roundel_fault *fault)
{
    if (connect_route(routes, ROUTE_LOCAL, star, config, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    if (star->broken)
        return fault->status;
    if (options->transport == TRANSPORT_SHM)
        return fail(fault, fault->status, "ROUNDEL_TRANSPORT=shm: %s", fault->message);
    if (star->rank == 0)
        log_line(options, LOG_WARNING, "using TCP within hosts, because shared memory failed on %s",
                 fault->message);
    return ROUNDEL_OK;
}

static roundel_status refuse_hosts(const roster *roster, roundel_fault *fault)
{
    int elsewhere = 0;

    while (roster->hosts[elsewhere] == 0)
        elsewhere++;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "ROUNDEL_TRANSPORT=shm, but %s and %s are on different hosts or in different "
                "network namespaces; use auto",
                roster_label(roster, 0).string, roster_label(roster, elsewhere).string);
}

roundel_status links_connect(routes *routes, rendezvous *star, const roundel_link_config *config,
                             const options *options, roundel_fault *fault)
{
    const roster *roster = routes->roster;
    bool hosts_are_shared = roster->host_count < roster->size;

    routes->window = LONE_WINDOW;
    if (roster->size == 1)
        return ROUNDEL_OK;
    if (options->transport == TRANSPORT_SHM && roster->host_count > 1)
        return refuse_hosts(roster, fault);

    if (options->transport != TRANSPORT_TCP && hosts_are_shared &&
        connect_local(routes, star, config, options, fault) != ROUNDEL_OK)
        return fault->status;
    if ((roster->host_count > 1 || routes->by[ROUTE_LOCAL].link == NULL) &&
        connect_route(routes, ROUTE_REMOTE, star, config, fault) != ROUNDEL_OK)
        return fault->status;
    return agree_on_window(routes, star, fault);
}
