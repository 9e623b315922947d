#include <string.h>

#include "bootstrap/links.h"
#include "error.h"
#include "group.h"
#include "macros.h"

#define STRING(token) #token
#define VERSION(major, minor, patch) STRING(major) "." STRING(minor) "." STRING(patch)

const char *roundel_version(void)
{
    return VERSION(ROUNDEL_VERSION_MAJOR, ROUNDEL_VERSION_MINOR, ROUNDEL_VERSION_PATCH);
}

roundel_status roundel_read_counters(const roundel_group *group, roundel_counters *counters)
{
    if (group == NULL || counters == NULL)
        return refuse("roundel_read_counters: %s is NULL", group == NULL ? "group" : "counters");
    if (counters->struct_size < SIZE_THROUGH(roundel_counters, scratch_bytes))
        return refuse("struct_size is %zu; set it to sizeof(roundel_counters)",
                      counters->struct_size);

    const driver *driver = &group->driver;
    roundel_counters now = {
        .struct_size = counters->struct_size,
        .operations = driver->operations,
        .batches = driver->batches,
        .bytes = driver->bytes,
        .scratch_bytes = driver->scratch_bytes,
        .sent_bytes = driver->sent_bytes,
        .network_bytes = driver->network_bytes,
    };
    memcpy(counters, &now, MIN(now.struct_size, sizeof now));
    return ROUNDEL_OK;
}

static void report_transports(const roundel_group *group, roundel_fact_callback callback,
                              void *user)
{
    for (int i = 0; i < ROUTE_COUNT; i++) {
        const roundel_transport *transport = built_in_transports[i];
        const char *reach = transport->local_only ? "within a host" : "between any ranks";
        roundel_fault why;

        if (group != NULL && group->uses[i])
            callback("transport", transport->name, "in use", reach, user);
        else if (transport->probe(&why) == ROUNDEL_OK)
            callback("transport", transport->name, "available", reach, user);
        else
            callback("transport", transport->name, "unavailable", why.message, user);
    }
}

static void report_kernels(instruction_set chosen, roundel_fact_callback callback, void *user)
{
    for (instruction_set each = INSTRUCTIONS_PORTABLE; each < INSTRUCTIONS_LIMIT; each++) {
        const char *name = instruction_set_names[each];

        if (kernels_for(each) == NULL)
            callback("kernels", name, "unavailable", "this processor lacks the instructions", user);
        else
            callback("kernels", name, each == chosen ? "in use" : "available", "", user);
    }
}

roundel_status roundel_inspect(const roundel_group *group, roundel_fact_callback callback,
                               void *user)
{
    options options;
    instruction_set instructions;
    roundel_fault fault;

    if (callback == NULL)
        return refuse("roundel_inspect: callback is NULL");
    if (group != NULL) {
        options = group->options;
        instructions = group->instructions;
    } else if (load_settings(&options, &instructions, NULL, &fault) == ROUNDEL_OK) {
        options_warn_of_typos(&options);
    } else {
        return report_fault(&fault);
    }

    report_transports(group, callback, user);
    report_kernels(instructions, callback, user);
    options_report(&options, callback, user);
    return ROUNDEL_OK;
}
