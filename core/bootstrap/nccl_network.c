#include "nccl_network.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nccl_interface.h"

/* setenv() may free the array that another thread's getenv() is going through, and a framework has
 * threads long before it calls us. So a longer copy takes the array's place in one step, and
 * neither is ever freed. If another group's start gets there first, its value stands. */
static bool add_to_environment(const char *name, const char *value)
{
    char **old = __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
    size_t entry_bytes = strlen(name) + strlen(value) + sizeof "=";
    size_t count = 0;

    while (old != NULL && old[count] != NULL)
        count++;

    char **longer = malloc((count + 2) * sizeof *longer + entry_bytes);
    if (longer == NULL)
        return false;
    for (size_t i = 0; i < count; i++)
        longer[i] = old[i];
    longer[count] = (char *)&longer[count + 2];
    longer[count + 1] = NULL;

    text entry = text_in(longer[count], entry_bytes);
    text_add(&entry, "%s=%s", name, value);
    if (!__atomic_compare_exchange_n(&environ, &old, longer, false, __ATOMIC_RELEASE,
                                     __ATOMIC_RELAXED))
        free(longer);
    return true;
}

roundel_status nccl_network_select(const options *options, roundel_fault *fault)
{
    nccl_interface chosen;
    roundel_fault why;

    /* Gloo's variables often name a slower network than the one that NCCL finds. */
    if (options->iface[0] == '\0' || strcmp(options->iface_variable, "ROUNDEL_IFACE") != 0 ||
        nccl_interface_is_given())
        return ROUNDEL_OK;

    roundel_status status = nccl_interface_for(options->iface, &chosen, &why);
    if (status == ROUNDEL_ERROR_INVALID) {
        log_line(options, LOG_INFO, "NCCL is left to choose its network: ROUNDEL_IFACE=%s: %s",
                 quote(options->iface).string, why.message);
        return ROUNDEL_OK;
    }
    if (status != ROUNDEL_OK)
        return fault_copy(fault, &why);
    return add_to_environment(NCCL_INTERFACE_VARIABLE, chosen.string) ? ROUNDEL_OK
                                                                      : fail_no_memory(fault);
}
