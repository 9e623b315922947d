#include "rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "aliases.h"
#include "file.h"
#include "interfaces.h"
#include "text.h"
#include "values.h"

roundel_status rendezvous_reserve_port(bool is_single_host, int *socket, int *port,
                                       roundel_fault *fault)
{
    option_value allowed;
    endpoint address = endpoint_anywhere();
    port_range ports = {0};

    if (value_of_option("ROUNDEL_PORTS", &allowed, fault) != ROUNDEL_OK)
        return fault->status;

    bool is_limited = parse_ports(allowed.string, &ports);
    *socket = -1;
    if (!is_single_host || endpoint_parse(&address, "127.0.0.1", 0))
        *socket = endpoint_reserve_within(&address, ports);
    if (*socket < 0)
        return fail_errno(fault, "cannot reserve a port%s", is_limited ? " of ROUNDEL_PORTS" : "");
    *port = endpoint_port(&address);
    return ROUNDEL_OK;
}

static roundel_status choose(const interface_list *own, const endpoint *known, endpoint *out,
                             roundel_fault *fault)
{
    option_value wanted;
    bool is_usable = known && !endpoint_is_loopback(known) && interfaces_have(own, known);

    if (value_of_option("ROUNDEL_IFACE", &wanted, fault) != ROUNDEL_OK)
        return fault->status;
    if (own->count == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "no network interface is up");
    *out = is_usable ? *known : own->items[0].address;
    if (wanted.string[0] != '\0' &&
        interfaces_choose(own, wanted.string, endpoint_family(out), out, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s=%s: %s", setting_for("ROUNDEL_IFACE").variable,
                    quote(wanted.string).string, fault->message);
    return ROUNDEL_OK;
}

roundel_status rendezvous_address(const endpoint *known, endpoint_text *out, roundel_fault *fault)
{
    endpoint chosen = endpoint_local("");
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    if (status == ROUNDEL_OK)
        status = choose(&own, known, &chosen, fault);
    *out = endpoint_host(&chosen);
    free(own.items);
    return status;
}

host_identity host_identity_local(void)
{
    host_identity here = {.address = {"127.0.0.1"}};
    text network = TEXT_IN(here.network);
    char boot[64];
    struct stat space;

    (void)gethostname(here.name, sizeof here.name - 1);
    if (file_peek("/proc/sys/kernel/random", "boot_id", boot, sizeof boot) &&
        stat("/proc/self/ns/net", &space) == 0)
        text_add(&network, "%s%ju", boot, (uintmax_t)space.st_ino);
    return here;
}

bool host_identity_is_same(const host_identity *self, const host_identity *other)
{
    return self->network[0] != '\0' &&
           strncmp(self->network, other->network, sizeof self->network) == 0;
}

/* Sandboxes on one machine's network count as hosts, and do have one name and address. */
bool host_addresses_collide(const host_identity *caller, const host_identity *called)
{
    return strcmp(caller->address.string, called->address.string) == 0 &&
           !host_identity_is_same(caller, called) &&
           strncmp(caller->name, called->name, sizeof caller->name) != 0;
}
