#include "connect.h"

#include <string.h>
#include <sys/resource.h>

#include "descriptor.h"
#include "endpoint.h"

/* The cards have come over connections that are trusted, so they can bring the challenges. */
typedef struct shm_card {
    endpoint address;
    challenge challenge;
} shm_card;

_Static_assert(sizeof(shm_card) <= sizeof(roundel_card), "a card holds it");

static shm_card card_of(const roundel_card *cards, int rank)
{
    shm_card card;

    memcpy(&card, cards[rank].bytes, sizeof card);
    return card;
}

/* The higher rank calls the lower. */
static exchange exchange_with(const shm_connector *self, const roundel_card *cards, int peer)
{
    int caller = MAX(peer, self->peers->own->rank);
    int callee = MIN(peer, self->peers->own->rank);

    return (exchange){&self->key, card_of(cards, caller).challenge,
                      card_of(cards, callee).challenge, callee};
}

static bool prove_to(const shm_connector *self, const roundel_card *cards, const shm_peer *peer)
{
    exchange both = exchange_with(self, cards, peer->rank);
    credential own = credential_make(&both, peer < self->peers->own ? CALLER : CALLEE,
                                     (claims){.rank = self->peers->own->rank}, NULL);

    return send(peer->socket, &own, sizeof own, MSG_NOSIGNAL) == sizeof own;
}

/* Returns the rank of this host that the other end has proved to be, or NULL. */
static shm_peer *identify(const shm_connector *self, const roundel_card *cards, int socket,
                          role its)
{
    credential heard;

    if (endpoint_user_at(socket) != geteuid() ||
        recv(socket, &heard, sizeof heard, 0) != sizeof heard)
        return NULL;

    int rank = heard.claims.rank;
    if (rank < 0 || rank >= self->peers->job_size || self->peers->indices[rank] < 0 ||
        (its == CALLER ? rank <= self->peers->own->rank : rank >= self->peers->own->rank))
        return NULL;

    exchange both = exchange_with(self, cards, rank);
    return credential_is_genuine(&heard, &both, its) ? shm_peer_of(self->peers, rank) : NULL;
}

static roundel_status fail_unauthenticated(const shm_peer *peer, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_SYSTEM,
                "rank %d did not prove itself on a local socket; it may run as another user",
                peer->rank);
}

roundel_status shm_connector_listen(shm_connector *self, roundel_card *card, roundel_fault *fault)
{
    shm_card own = {.address = endpoint_local("")};

    self->listener = endpoint_listen(&own.address);
    if (self->listener < 0 || !endpoint_of_socket(self->listener, &own.address) ||
        !fill_randomly(&own.challenge, sizeof own.challenge))
        return fail_errno(fault, "cannot listen on a local socket");
    memcpy(card->bytes, &own, sizeof own);
    return ROUNDEL_OK;
}

static roundel_status dial_lower_ranks(shm_connector *self, const roundel_card *cards,
                                       roundel_fault *fault)
{
    for (shm_peer *peer = self->peers->items; peer < self->peers->own; peer++) {
        endpoint address = card_of(cards, peer->rank).address;

        peer->socket = endpoint_dial(&address);
        if (peer->socket < 0 || !prove_to(self, cards, peer))
            return fail_errno(fault, "cannot reach rank %d's local socket", peer->rank);
    }
    return ROUNDEL_OK;
}

static roundel_status accept_higher_ranks(shm_connector *self, const roundel_card *cards,
                                          roundel_fault *fault)
{
    int socket;

    while ((socket = endpoint_accept(self->listener)) >= 0) {
        shm_peer *peer = identify(self, cards, socket, CALLER);

        if (peer != NULL && peer->socket < 0)
            peer->socket = socket;
        else
            descriptor_close(&socket);
    }
    if (!descriptor_would_block())
        return fail_errno(fault, "cannot accept on a local socket");
    descriptor_close(&self->listener);

    for (shm_peer *peer = self->peers->own + 1; peer < self->peers->items + self->peers->count;
         peer++) {
        if (peer->socket < 0)
            return fail_unauthenticated(peer, fault);
        if (!prove_to(self, cards, peer))
            return fail_errno(fault, "cannot answer rank %d on a local socket", peer->rank);
    }
    return ROUNDEL_OK;
}

static roundel_status check_lower_ranks(const shm_connector *self, const roundel_card *cards,
                                        roundel_fault *fault)
{
    for (const shm_peer *peer = self->peers->items; peer < self->peers->own; peer++) {
        if (identify(self, cards, peer->socket, CALLEE) != peer)
            return fail_unauthenticated(peer, fault);
    }
    return ROUNDEL_OK;
}

static roundel_status share_file(shm_connector *self, roundel_fault *fault)
{
    size_t bytes = shm_file_bytes(self->file);
    struct rlimit limit;

    /* The kernel would answer with a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return fail(fault, ROUNDEL_ERROR_SYSTEM,
                    "shared memory needs %zu KiB, which is over `ulimit -f`", bytes >> 10);

    int file = self->descriptor = DESCRIPTOR_FOR_THIS_PROCESS(shm_file_create());
    bool shared = file >= 0 && ftruncate(file, (off_t)bytes) == 0 && shm_file_map(self->file, file);

    for (int i = 1; i < self->peers->count && shared; i++)
        shared = descriptor_send(self->peers->items[i].socket, file);
    return shared ? ROUNDEL_OK : fail_errno(fault, "cannot create shared memory");
}

static roundel_status adopt_file(shm_connector *self, roundel_fault *fault)
{
    int file = self->descriptor =
        DESCRIPTOR_FOR_THIS_PROCESS(descriptor_receive(self->peers->items[0].socket));
    bool mapped = file >= 0 && shm_file_map(self->file, file);

    return mapped ? ROUNDEL_OK : fail_errno(fault, "cannot map shared memory");
}

roundel_status shm_connector_run_round(shm_connector *self, const roundel_card *cards, int round,
                                       roundel_fault *fault)
{
    bool is_lowest = self->peers->own == self->peers->items;

    if (round == 0)
        return dial_lower_ranks(self, cards, fault);
    if (round == 1) {
        if (accept_higher_ranks(self, cards, fault) != ROUNDEL_OK)
            return fault->status;
        return is_lowest ? share_file(self, fault) : ROUNDEL_OK;
    }
    if (check_lower_ranks(self, cards, fault) != ROUNDEL_OK ||
        (!is_lowest && adopt_file(self, fault) != ROUNDEL_OK))
        return fault->status;
    shm_peers_attach(self->peers, self->file);
    return ROUNDEL_OK;
}

void shm_connector_close(shm_connector *self)
{
    descriptor_close(&self->descriptor);
    descriptor_close(&self->listener);
}
