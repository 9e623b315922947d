#include "hosts.h"

#include <limits.h>
#include <resolv.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "clock.h"
#include "interfaces.h"
#include "macros.h"

/* A name that goes unresolved is left to ssh, which reaches this host as well as any other. */
static const double lookup_seconds = 1;

const char *host_bare_name(const host *self)
{
    const char *at = strrchr(self->name, '@');

    return at ? at + 1 : self->name;
}

static int compare_names(const void *left, const void *right)
{
    return strcasecmp(((const host *)left)->name, ((const host *)right)->name);
}

static void free_nothing(void *unused)
{
    (void)unused;
}

static void add_slots(host *to, const host *from)
{
    to->slots = MIN(to->slots + from->slots, ROUNDEL_MAX_RANKS + 1);
}

static bool merge_repeats(host_list *list)
{
    void *seen = NULL;
    size_t kept = 0;
    bool has_room = true;

    for (size_t i = 0; has_room && i < list->count; i++) {
        list->items[kept] = list->items[i];

        host **found = tsearch(&list->items[kept], &seen, compare_names);
        has_room = found != NULL;
        if (found && *found != &list->items[kept])
            add_slots(*found, &list->items[kept]);
        else
            kept++;
    }
    list->count = kept;
    tdestroy(seen, free_nothing);
    return has_room;
}

static bool is_own_name(const char *name)
{
    char own[HOST_NAME_MAX + 1] = "";

    (void)gethostname(own, sizeof own - 1);
    return parse_is_word(name, "localhost") || parse_is_word(name, own);
}

static bool has_own_address(const char *name, const interface_list *own, double deadline)
{
    endpoint_list found = {.count = 1};

    if (!endpoint_parse(&found.items[0], name, 0) &&
        (clock_now() > deadline || strchr(name, '@') || endpoint_resolve(&found, name, 0)))
        return false;
    for (int i = 0; i < found.count; i++)
        if (!endpoint_is_loopback(&found.items[i]) && !interfaces_have(own, &found.items[i]))
            return false;
    return true;
}

/* This host may go by several names, and is one host all the same. */
static roundel_status merge_local(host_list *list, roundel_fault *fault)
{
    double deadline = clock_now() + lookup_seconds;
    host *local = NULL;
    size_t kept = 0;
    interface_list own;
    roundel_status status = interfaces_list(&own, fault);

    /* The resolver's own timeouts would hold up the start for many seconds. */
    if (res_init() == 0) {
        _res.retrans = 1;
        _res.retry = 1;
    }
    for (size_t i = 0; status == ROUNDEL_OK && i < list->count; i++) {
        host each = list->items[i];

        each.is_local = is_own_name(each.name) || has_own_address(each.name, &own, deadline);
        if (each.is_local && local) {
            add_slots(local, &each);
            continue;
        }
        if (each.is_local)
            local = &list->items[kept];
        list->items[kept++] = each;
    }
    list->count = kept;
    free(own.items);
    return status;
}

roundel_status hosts_place_ranks(host_list *list, int *size, roundel_fault *fault)
{
    int wanted = *size > 0 ? *size : ROUNDEL_MAX_RANKS + 1;
    int placed = 0;
    size_t kept = 0;

    if (!merge_repeats(list))
        return fail_no_memory(fault);
    if (merge_local(list, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < list->count; i++) {
        host each = list->items[i];

        each.first_rank = placed;
        each.slots = MIN(each.slots, wanted - placed);
        placed += each.slots;
        if (each.slots > 0)
            list->items[kept++] = each;
    }
    list->count = kept;

    if (placed > ROUNDEL_MAX_RANKS)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the hosts have more slots than a job's limit of %d ranks; give -np",
                    ROUNDEL_MAX_RANKS);
    if (placed < MAX(*size, 1))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the job needs %d slots, but its hosts have %d; a host has one unless it is "
                    "written as HOST:SLOTS",
                    MAX(*size, 1), placed);
    *size = placed;
    return ROUNDEL_OK;
}
