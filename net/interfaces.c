#include "interfaces.h"

#include <ifaddrs.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "text.h"

typedef enum reach {
    BY_DEFAULT_ROUTE,
    BY_OTHER_ROUTE,
    WITHIN_LINK,
    WITHIN_HOST,
    REACH_COUNT
} reach;

/* These addresses are reserved for examples, so only a default route leads to them. */
bool interfaces_is_default(const endpoint *address)
{
    endpoint far;
    endpoint near;

    return endpoint_parse(&far, endpoint_family(address) == AF_INET ? "203.0.113.1" : "2001:db8::1",
                          0) &&
           endpoint_facing(&far, &near) && endpoint_same_host(&near, address);
}

static reach reach_of(const endpoint *address)
{
    if (endpoint_is_loopback(address))
        return WITHIN_HOST;
    if (endpoint_is_link_local(address))
        return WITHIN_LINK;
    return interfaces_is_default(address) ? BY_DEFAULT_ROUTE : BY_OTHER_ROUTE;
}

static bool describe(const struct ifaddrs *entry, interface *out)
{
    int family = entry->ifa_addr != NULL ? entry->ifa_addr->sa_family : AF_UNSPEC;

    if ((entry->ifa_flags & IFF_UP) == 0 || (family != AF_INET && family != AF_INET6))
        return false;
    memset(out, 0, sizeof *out);
    strncpy(out->name, entry->ifa_name, sizeof out->name - 1);
    out->address.length =
        family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    memcpy(&out->address.address, entry->ifa_addr, out->address.length);
    return true;
}

roundel_status interfaces_list(interface_list *out, roundel_fault *fault)
{
    struct ifaddrs *entries;
    bool has_room = true;

    *out = (interface_list){0};
    if (getifaddrs(&entries) != 0)
        return fail_errno(fault, "cannot list the network interfaces");
    for (reach wanted = 0; wanted < REACH_COUNT; wanted++) {
        for (const struct ifaddrs *each = entries; each != NULL; each = each->ifa_next) {
            interface found;

            if (describe(each, &found) && reach_of(&found.address) == wanted &&
                !interfaces_have(out, &found.address))
                has_room &= array_push(out, found);
        }
    }
    freeifaddrs(entries);
    return has_room ? ROUNDEL_OK : fail_no_memory(fault);
}

bool interfaces_have(const interface_list *list, const endpoint *address)
{
    for (size_t i = 0; i < list->count; i++) {
        if (endpoint_same_host(&list->items[i].address, address))
            return true;
    }
    return false;
}

static const unsigned char *bytes_of(const endpoint *self)
{
    return endpoint_family(self) == AF_INET ? (const unsigned char *)&self->address.v4.sin_addr
                                            : self->address.v6.sin6_addr.s6_addr;
}

static bool is_in_subnet(const endpoint *address, const char *subnet)
{
    const char *slash = strchrnul(subnet, '/');
    int64_t bits = endpoint_family(address) == AF_INET ? 32 : 128;
    endpoint_text digits;
    text out = TEXT_IN(digits.string);
    endpoint base;

    text_add(&out, "%.*s", (int)(slash - subnet), subnet);
    if (!endpoint_parse(&base, digits.string, 0) ||
        endpoint_family(&base) != endpoint_family(address) ||
        (*slash != '\0' && !parse_integer(slash + 1, 0, bits, &bits)))
        return false;
    for (int bit = 0; bit < bits; bit++) {
        int byte = bit / CHAR_BIT;

        if ((bytes_of(address)[byte] ^ bytes_of(&base)[byte]) & (0x80 >> bit % CHAR_BIT))
            return false;
    }
    return true;
}

static const interface *find(const interface_list *list, const char *word, int family)
{
    const interface *found = NULL;

    for (const interface *each = list->items; each < list->items + list->count; each++) {
        if (!parse_is_word(word, each->name) && !is_in_subnet(&each->address, word))
            continue;
        if (endpoint_family(&each->address) == family && !endpoint_is_link_local(&each->address))
            return each;
        found = found != NULL ? found : each;
    }
    return found;
}

roundel_status interfaces_choose(const interface_list *list, const char *wanted, int family,
                                 endpoint *out, roundel_fault *fault)
{
    static const char separators[] = ", \t";

    for (const char *at = wanted; *(at += strspn(at, separators)) != '\0';) {
        size_t length = strcspn(at, separators);
        endpoint_text word;
        text copy = TEXT_IN(word.string);

        text_add(&copy, "%.*s", (int)length, at);
        at += length;

        const interface *found = find(list, word.string, family);
        if (found != NULL) {
            *out = found->address;
            return ROUNDEL_OK;
        }
    }

    text message = TEXT_IN(fault->message);
    text_add(&message, "the host has no such interface with an address; it has");
    for (size_t i = 0; i < list->count; i++)
        text_add(&message, "%s %s (%s)", i > 0 ? "," : "", list->items[i].name,
                 endpoint_host(&list->items[i].address).string);
    return fault->status = ROUNDEL_ERROR_INVALID;
}
