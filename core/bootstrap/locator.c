#include "locator.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "interfaces.h"
#include "machine.h"

/* Rank 0 listens before it posts, and may have the port of the notice that it is replacing. */
static const double posting_seconds = 3;

static endpoint local_socket(const launch *launch)
{
    char word[32];
    text name = TEXT_IN(word);

    text_add(&name, "roundel-%016" PRIx64, launch->job_tag);
    return endpoint_local(word);
}

/* At the launcher's address */

/* Any other name may stand for loopback here, as on Debian, and for a real address elsewhere. */
static bool means_loopback(const char *address, endpoint *out)
{
    *out = endpoint_loopback();
    return parse_is_word(address, "localhost") ||
           (endpoint_parse(out, address, 0) && endpoint_is_loopback(out));
}

/* The address may be that of a service or a gateway in front of this host, so it is no error. */
static void explain_addresses(locator *self, const endpoint_list *called,
                              const endpoint_list *hosts)
{
    const launch *launch = self->launch;
    text out = TEXT_IN(self->address_warning.message);
    bool is_own = false;

    for (const endpoint *each = called->items; each < called->items + called->count; each++) {
        is_own |= endpoint_is_loopback(each) || endpoint_is_anywhere(each);
        for (int i = 0; i < hosts->count; i++)
            is_own |= endpoint_same_host(each, &hosts->items[i]);
    }
    if (!is_own)
        text_add(&out, "%s gives %s, which is not an address of rank 0's host", launch->source,
                 quote(launch->address).string);
    if (!endpoint_is_anywhere(&hosts->items[0])) {
        text_add(&out, "%srank 0 listens only on", is_own ? "" : "; ");
        for (int i = 0; i < hosts->count; i++)
            text_add(&out, "%s %s", i > 0 ? "," : "", endpoint_host(&hosts->items[i]).string);
    }
    self->address_warning.status = out.length > 0 ? ROUNDEL_ERROR_INVALID : ROUNDEL_OK;
}

static roundel_status choose_hosts(locator *self, endpoint_list *out, roundel_fault *fault)
{
    endpoint_list called;

    if (means_loopback(self->launch->address, &out->items[0])) {
        out->count = 1;
        return ROUNDEL_OK;
    }
    (void)endpoint_resolve(&called, self->launch->address, 0);
    if (listeners_choose(out, &called, self->options->iface, fault) != ROUNDEL_OK)
        return fault->status;
    explain_addresses(self, &called, out);
    return ROUNDEL_OK;
}

static roundel_status open_at_address(locator *self, listeners *out, roundel_fault *fault)
{
    const launch *launch = self->launch;
    endpoint_list hosts = {0};

    if (launch->way == BY_LOCAL_SOCKET) {
        endpoint point = local_socket(launch);

        *out = (listeners){.sockets = {endpoint_listen(&point)}, .count = 1};
        return out->sockets[0] >= 0 ? ROUNDEL_OK
                                    : fail_errno(fault, "rank 0 cannot listen on a local socket");
    }
    if (choose_hosts(self, &hosts, fault) != ROUNDEL_OK)
        return fault->status;
    if (!listeners_open_within(out, &hosts, launch->ports))
        return fail_errno(
            fault, "rank 0 cannot listen on %s port %d (from %s; MASTER_PORT chooses another port)",
            launch->address, launch->ports.first, launch->source);
    return ROUNDEL_OK;
}

static void find_at_address(const launch *launch, candidates *out, roundel_fault *fault)
{
    if (launch->way == BY_LOCAL_SOCKET) {
        out->hosts = (endpoint_list){{local_socket(launch)}, 1};
        return;
    }

    /* A name may come to exist only once rank 0's container has started. */
    const char *trouble = endpoint_resolve(&out->hosts, launch->address, 0);
    if (trouble != NULL)
        fault_set(fault, ROUNDEL_ERROR_INVALID, "%s gives %s: %s", launch->source,
                  quote(launch->address).string, trouble);
    out->ports = launch->ports;
    out->wrong_key_seconds = out->ports.first < out->ports.last ? INFINITY : 0;
}

/* Through a store */

static roundel_status identify_host(uint64_t *out, roundel_fault *fault)
{
    machine own;

    if (machine_describe(&own, fault) != ROUNDEL_OK)
        return fault->status;
    *out = hash_bytes(own.kernel, &own.network, sizeof own.network);
    return ROUNDEL_OK;
}

static uint64_t proof_of(const secret *secret)
{
    job_key derived = key_derive(&secret->key, sizeof secret->key, "notice", strlen("notice"));
    uint64_t proof;

    memcpy(&proof, &derived, sizeof proof);
    return proof;
}

static bool store_has_secret(const locator *self)
{
    return self->store != NULL && self->store->is_private && self->options->secret[0] == '\0';
}

static void add_if_routable(endpoint_list *list, const endpoint *address)
{
    if (address->length > 0 && !endpoint_is_loopback(address) && !endpoint_is_link_local(address))
        endpoint_list_add(list, address);
}

/* The store's own address shows a network that all hosts share. An interface that is missing is
 * reported later, when all ranks can hear of it. */
static void list_known_addresses(const locator *self, const interface_list *own, endpoint_list *out)
{
    endpoint_list of_store = {0};
    endpoint_list found = {0};
    roundel_fault ignored;
    endpoint chosen;

    if (interfaces_choose(own, self->options->iface, AF_INET, &chosen, &ignored) == ROUNDEL_OK)
        add_if_routable(out, &chosen);
    if (self->store->route.length > 0)
        (void)endpoint_resolve(&of_store, self->launch->address, 0);
    listeners_add_called(&found, &of_store, own);
    for (int i = 0; i < found.count; i++)
        add_if_routable(out, &found.items[i]);
}

/* Ranks on this host call loopback. If no address is known to work, the others try them all. */
static roundel_status list_addresses(const locator *self, endpoint_list *posted,
                                     endpoint_list *hosts, roundel_fault *fault)
{
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    list_known_addresses(self, &own, posted);
    for (int i = 0; i < posted->count; i++)
        endpoint_list_add(hosts, &posted->items[i]);
    if (posted->count == 0) {
        *hosts = (endpoint_list){{endpoint_anywhere()}, 1};
        for (size_t i = 0; i < own.count; i++)
            add_if_routable(posted, &own.items[i].address);
    }
    free(own.items);
    return status;
}

static roundel_status open_in_store(locator *self, listeners *out, roundel_fault *fault)
{
    endpoint_list hosts = {{endpoint_loopback()}, 1};
    notice notice = {0};

    if (store_has_secret(self) && !secret_invent(&notice.secret))
        return fail_errno(fault, "cannot make a secret");
    if (store_has_secret(self))
        self->secret = secret_from(notice.secret.string, self->store->name.string);

    if (identify_host(&notice.host, fault) != ROUNDEL_OK ||
        (!self->launch->one_host &&
         list_addresses(self, &notice.addresses, &hosts, fault) != ROUNDEL_OK))
        return fault->status;
    if (!listeners_open_within(out, &hosts, self->options->ports))
        return fail_errno(fault, "rank 0 cannot listen on any port%s",
                          self->options->ports.first != 0 ? " of ROUNDEL_PORTS" : "");
    notice.port = out->port;
    notice.proof = proof_of(&self->secret);

    notice_text line = notice_write(&notice);
    return self->store->post(self->store, &line, fault);
}

/* An address that this host has too is that of a bridge, such as Docker's, which leads back here.
 * Sandboxes on one network do share all of theirs, so loopback is the last resort. */
static roundel_status follow_notice(const notice *notice, candidates *out, roundel_fault *fault)
{
    interface_list own = {0};
    uint64_t host = 0;
    roundel_status status = identify_host(&host, fault);
    bool is_elsewhere = status == ROUNDEL_OK && host != notice->host;

    if (is_elsewhere)
        status = interfaces_list(&own, fault);
    for (int i = 0; is_elsewhere && i < notice->addresses.count; i++) {
        if (!interfaces_have(&own, &notice->addresses.items[i]))
            endpoint_list_add(&out->hosts, &notice->addresses.items[i]);
    }
    if (out->hosts.count == 0)
        out->hosts = (endpoint_list){{endpoint_loopback()}, 1};
    out->ports = (port_range){notice->port, notice->port};
    free(own.items);
    return status;
}

static roundel_status find_in_store(locator *self, candidates *out, roundel_fault *fault)
{
    notice_text line = {""};
    notice notice;

    if (self->store->read(self->store, &line, fault) != ROUNDEL_OK)
        return fault->status;
    if (!notice_read(&notice, line)) {
        fault_set(fault, ROUNDEL_ERROR_INVALID, "it has left no notice in %s",
                  self->store->name.string);
        return ROUNDEL_OK;
    }
    if (store_has_secret(self))
        self->secret = secret_from(notice.secret.string, self->store->name.string);
    out->wrong_key_seconds = notice.proof == proof_of(&self->secret) ? INFINITY : posting_seconds;
    return follow_notice(&notice, out, fault);
}

/* Either */

static roundel_status find_secret(locator *self, roundel_fault *fault)
{
    if (self->secret.source.string[0] != '\0' || store_has_secret(self))
        return ROUNDEL_OK;
    return secret_find(&self->secret, self->launch, self->options, fault);
}

roundel_status locator_listen(locator *self, listeners *out, roundel_fault *fault)
{
    *out = (listeners){0};
    if (find_secret(self, fault) != ROUNDEL_OK)
        return fault->status;
    return self->store != NULL ? open_in_store(self, out, fault)
                               : open_at_address(self, out, fault);
}

roundel_status locator_find(locator *self, candidates *out, roundel_fault *fault)
{
    *out = (candidates){0};
    if (find_secret(self, fault) != ROUNDEL_OK)
        return fault->status;
    if (self->store != NULL)
        return find_in_store(self, out, fault);
    find_at_address(self->launch, out, fault);
    return ROUNDEL_OK;
}
