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
static void check_address(locator *self)
{
    const launch *launch = self->launch;
    interface_list own;
    endpoint_list points;
    bool is_own = interfaces_list(&own, &self->address_warning) != ROUNDEL_OK;

    (void)endpoint_resolve(&points, launch->address, 0);
    for (int i = 0; i < points.count; i++)
        is_own |= endpoint_is_loopback(&points.items[i]) || interfaces_have(&own, &points.items[i]);
    free(own.items);
    self->address_warning.status = ROUNDEL_OK;
    if (!is_own)
        fault_set(&self->address_warning, ROUNDEL_ERROR_INVALID,
                  "%s gives %s, which is not an address of rank 0's host", launch->source,
                  quote(launch->address).string);
}

static roundel_status open_at_address(locator *self, int *listener, roundel_fault *fault)
{
    const launch *launch = self->launch;
    endpoint point;

    if (launch->way == BY_LOCAL_SOCKET) {
        point = local_socket(launch);
        *listener = endpoint_listen(&point);
        return *listener >= 0 ? ROUNDEL_OK
                              : fail_errno(fault, "rank 0 cannot listen on a local socket");
    }
    if (!means_loopback(launch->address, &point))
        point = endpoint_anywhere();
    *listener = endpoint_listen_within(&point, launch->ports);
    if (*listener < 0)
        return fail_errno(
            fault, "rank 0 cannot listen on %s port %d (from %s; MASTER_PORT chooses another port)",
            launch->address, launch->ports.first, launch->source);
    if (!endpoint_is_loopback(&point))
        check_address(self);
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

/* An interface that is missing is reported later, when all ranks can hear of it. */
static roundel_status list_addresses(const locator *self, endpoint_list *out, roundel_fault *fault)
{
    interface_list own;
    endpoint chosen;
    roundel_status status = interfaces_list(&own, fault);

    if (status == ROUNDEL_OK &&
        interfaces_choose(&own, self->options->iface, AF_INET, &chosen, fault) == ROUNDEL_OK)
        add_if_routable(out, &chosen);
    add_if_routable(out, &self->store->route);
    for (size_t i = 0; i < own.count; i++)
        add_if_routable(out, &own.items[i].address);
    free(own.items);
    return status;
}

static roundel_status open_in_store(locator *self, int *listener, roundel_fault *fault)
{
    endpoint point = self->launch->one_host ? endpoint_loopback() : endpoint_anywhere();
    notice notice = {0};

    if (store_has_secret(self) && !secret_invent(&notice.secret))
        return fail_errno(fault, "cannot make a secret");
    if (store_has_secret(self))
        self->secret = secret_from(notice.secret.string, self->store->name.string);

    *listener = endpoint_listen_within(&point, self->options->ports);
    if (*listener < 0)
        return fail_errno(fault, "rank 0 cannot listen on any port%s",
                          self->options->ports.first != 0 ? " of ROUNDEL_PORTS" : "");
    if (identify_host(&notice.host, fault) != ROUNDEL_OK ||
        (!self->launch->one_host && list_addresses(self, &notice.addresses, fault) != ROUNDEL_OK))
        return fault->status;
    notice.port = endpoint_port(&point);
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

roundel_status locator_listen(locator *self, int *listener, roundel_fault *fault)
{
    if (find_secret(self, fault) != ROUNDEL_OK)
        return fault->status;
    return self->store != NULL ? open_in_store(self, listener, fault)
                               : open_at_address(self, listener, fault);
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
