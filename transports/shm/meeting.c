/* Connects every pair of a host's ranks, and gives them the shared file, in three rounds: each
 * dials the ranks below it; each accepts and answers those above, and the lowest sends them the
 * file; they check the answers, and map it. */
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "descriptor.h"
#include "endpoint.h"
#include "link.h"

/* The cards have come over connections that are trusted, so they can bring the challenges. */
typedef struct shm_card {
    endpoint place;
    challenge challenge;
} shm_card;

_Static_assert(sizeof(shm_card) <= sizeof(roundel_card), "it fits on a card");

static shm_card card_of(const roundel_card *cards, int rank)
{
    shm_card card;

    memcpy(&card, cards[rank].bytes, sizeof card);
    return card;
}

/* The higher rank calls the lower. */
static exchange exchange_with(const roundel_link *link, const roundel_card *cards, int peer)
{
    int caller = MAX(peer, link->own->rank);
    int callee = MIN(peer, link->own->rank);

    return (exchange){&link->key, card_of(cards, caller).challenge,
                      card_of(cards, callee).challenge, callee};
}

static bool prove_to(const roundel_link *link, const roundel_card *cards, const neighbour *peer)
{
    exchange both = exchange_with(link, cards, peer->rank);
    credential own = credential_make(&both, peer < link->own ? CALLER : CALLEE,
                                     (claims){.rank = link->own->rank});

    return send(peer->socket, &own, sizeof own, MSG_NOSIGNAL) == sizeof own;
}

/* The rank of this host that the other end has proved to be, or NULL. */
static neighbour *identify(const roundel_link *link, const roundel_card *cards, int socket,
                           role its)
{
    credential heard;

    if (endpoint_user_at(socket) != geteuid() ||
        recv(socket, &heard, sizeof heard, 0) != sizeof heard)
        return NULL;

    int rank = heard.claims.rank;
    if (rank < 0 || rank >= link->job_size || link->indices[rank] < 0 ||
        (its == CALLER ? rank <= link->own->rank : rank >= link->own->rank))
        return NULL;

    exchange both = exchange_with(link, cards, rank);
    return credential_is_genuine(&heard, &both, its) ? shm_neighbour(link, rank) : NULL;
}

static roundel_status distrust(const neighbour *peer, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_SYSTEM,
                "rank %d did not prove itself on a local socket; it may run as another user",
                peer->rank);
}

roundel_status shm_listen(roundel_link *link, roundel_card *card, roundel_fault *fault)
{
    shm_card own = {.place = endpoint_local("")};

    link->listener = endpoint_listen(&own.place);
    if (link->listener < 0 || !endpoint_of_socket(link->listener, &own.place) ||
        !fill_randomly(&own.challenge, sizeof own.challenge))
        return fail_errno(fault, "cannot listen on a local socket");
    memcpy(card->bytes, &own, sizeof own);
    return ROUNDEL_OK;
}

static roundel_status dial_lower_ranks(roundel_link *link, const roundel_card *cards,
                                       roundel_fault *fault)
{
    for (neighbour *peer = link->neighbours; peer < link->own; peer++) {
        endpoint place = card_of(cards, peer->rank).place;

        peer->socket = endpoint_dial(&place);
        if (peer->socket < 0 || !prove_to(link, cards, peer))
            return fail_errno(fault, "cannot reach rank %d's local socket", peer->rank);
    }
    return ROUNDEL_OK;
}

static roundel_status accept_higher_ranks(roundel_link *link, const roundel_card *cards,
                                          roundel_fault *fault)
{
    int socket;

    while ((socket = endpoint_accept(link->listener)) >= 0) {
        neighbour *peer = identify(link, cards, socket, CALLER);

        if (peer != NULL && peer->socket < 0)
            peer->socket = socket;
        else
            descriptor_close(&socket);
    }
    if (!descriptor_would_block())
        return fail_errno(fault, "cannot accept on a local socket");
    descriptor_close(&link->listener);

    for (neighbour *peer = link->own + 1; peer < link->neighbours + link->count; peer++) {
        if (peer->socket < 0)
            return distrust(peer, fault);
        if (!prove_to(link, cards, peer))
            return fail_errno(fault, "cannot answer rank %d on a local socket", peer->rank);
    }
    return ROUNDEL_OK;
}

static roundel_status check_lower_ranks(const roundel_link *link, const roundel_card *cards,
                                        roundel_fault *fault)
{
    for (const neighbour *peer = link->neighbours; peer < link->own; peer++) {
        if (identify(link, cards, peer->socket, CALLEE) != peer)
            return distrust(peer, fault);
    }
    return ROUNDEL_OK;
}

static roundel_status share_file(roundel_link *link, roundel_fault *fault)
{
    size_t bytes = link->region_bytes * (size_t)link->count;
    struct rlimit limit;

    /* The kernel would answer with a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return fail(fault, ROUNDEL_ERROR_SYSTEM,
                    "shared memory needs %zu KiB, which is over `ulimit -f`", bytes >> 10);

    int file = shm_create_file();
    bool shared = file >= 0 && ftruncate(file, (off_t)bytes) == 0 && shm_map(link, file);

    for (int i = 1; i < link->count && shared; i++)
        shared = descriptor_send(link->neighbours[i].socket, file);
    descriptor_close(&file);
    return shared ? ROUNDEL_OK : fail_errno(fault, "cannot create shared memory");
}

static roundel_status adopt_file(roundel_link *link, roundel_fault *fault)
{
    int file = descriptor_receive(link->neighbours[0].socket);
    bool mapped = file >= 0 && shm_map(link, file);

    descriptor_close(&file);
    return mapped ? ROUNDEL_OK : fail_errno(fault, "cannot map shared memory");
}

static roundel_status watch_sockets(roundel_link *link, roundel_fault *fault)
{
    link->epoll = epoll_create1(EPOLL_CLOEXEC);

    bool watching = link->epoll >= 0;
    for (neighbour *peer = link->neighbours; peer < link->neighbours + link->count; peer++) {
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = peer};

        if (watching && peer != link->own)
            watching = epoll_ctl(link->epoll, EPOLL_CTL_ADD, peer->socket, &event) == 0;
    }
    return watching ? ROUNDEL_OK : fail_errno(fault, "cannot watch the local sockets");
}

roundel_status shm_connect(roundel_link *link, const roundel_card *cards, int round,
                           roundel_fault *fault)
{
    bool is_lowest = link->own == link->neighbours;

    if (round == 0)
        return dial_lower_ranks(link, cards, fault);
    if (round == 1) {
        if (accept_higher_ranks(link, cards, fault) != ROUNDEL_OK)
            return fault->status;
        return is_lowest ? share_file(link, fault) : ROUNDEL_OK;
    }
    if (check_lower_ranks(link, cards, fault) != ROUNDEL_OK ||
        (!is_lowest && adopt_file(link, fault) != ROUNDEL_OK))
        return fault->status;
    return watch_sockets(link, fault);
}
