#include "reception.h"

#include <stdlib.h>

#include "aliases.h"
#include "interfaces.h"
#include "text.h"

roundel_status reception_reserve(bool is_alone, int *socket, int *port, roundel_fault *fault)
{
    const char *allowed = setting_for("ROUNDEL_PORTS").value;
    endpoint place = endpoint_anywhere();
    port_range ports = {0};

    if (allowed && !parse_ports(allowed, &ports))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "ROUNDEL_PORTS=%s: expected a range such as 20000-20099",
                    quote(allowed).string);
    *socket = !is_alone || endpoint_parse(&place, "127.0.0.1", 0)
                  ? endpoint_reserve_within(&place, ports)
                  : -1;
    if (*socket < 0)
        return fail_errno(fault, "cannot reserve a port%s", allowed ? " of ROUNDEL_PORTS" : "");
    *port = endpoint_port(&place);
    return ROUNDEL_OK;
}

static roundel_status choose(const interface_list *own, const endpoint *known, endpoint *out,
                             roundel_fault *fault)
{
    setting wanted = setting_for("ROUNDEL_IFACE");
    bool is_of_use = known && !endpoint_is_loopback(known) && interfaces_have(own, known);

    if (own->count == 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "no network interface is up");
    *out = is_of_use ? *known : own->items[0].address;
    if (wanted.value &&
        interfaces_choose(own, wanted.value, endpoint_family(out), out, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s=%s: %s", wanted.variable, quote(wanted.value).string,
                    fault->message);
    return ROUNDEL_OK;
}

roundel_status reception_address(const endpoint *known, endpoint_text *out, roundel_fault *fault)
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
