#include <string.h>

#include "bootstrap/links.h"
#include "error.h"
#include "group.h"
#include "record.h"
#include "settings.h"
#include "structs.h"
#include "transfer/modules.h"
#include "version.h"

const char *roundel_version(void)
{
    return VERSION_TEXT;
}

roundel_status roundel_read_counters(const roundel_group *group, roundel_counters *counters)
{
    if (group == NULL || counters == NULL)
        return refuse("roundel_read_counters: %s is NULL", group == NULL ? "group" : "counters");

    roundel_counters now = progress_read_counters(group->progress);
    roundel_fault fault;

    if (fill_struct(counters, &now, sizeof now, SIZE_THROUGH(roundel_counters, blocked_seconds),
                    "roundel_counters", &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

/* Why the group uses that transport, or NULL. */
static const char *reason_for(const roundel_group *group, const char *name)
{
    if (group == NULL)
        return NULL;
    for (int i = 0; i < ROUTE_COUNT; i++) {
        const route *each = &group->job.routes.by[i];

        if (each->link != NULL && strcmp(each->transport->name, name) == 0)
            return group->job.reasons[i];
    }
    if (group->job.module.name != NULL && strcmp(group->job.module.name, name) == 0)
        return ASKED_FOR;

    const device *device = device_manager_device(&group->devices);
    return device != NULL && strcmp(device->transport.name, name) == 0 ? "for device tensors"
                                                                       : NULL;
}

typedef struct fact_sink {
    const roundel_group *group;
    roundel_fact_callback callback;
    void *user;
} fact_sink;

/* `probed` has the probe's words. */
static void report_transport(fact_sink to, const char *name, const char *use, roundel_status status,
                             roundel_fault *probed)
{
    const char *reason = reason_for(to.group, name);
    const char *value = reason != NULL         ? "in use"
                        : status == ROUNDEL_OK ? "available"
                                               : "unavailable";

    if (status == ROUNDEL_OK || reason != NULL)
        fault_set(probed, status, "%s%s%s", reason != NULL ? reason : use,
                  probed->message[0] != '\0' ? "; " : "", probed->message);
    to.callback("transport", name, value, probed->message, to.user);
}

static void report_transports(fact_sink to, const options *options)
{
    static const struct {
        const char *name;
        const roundel_transport *built_in;
        const char *use;
    } known[] = {
        {"shm", &shm_transport, "auto takes it within a host"},
        {"tcp", &tcp_transport, "auto takes it between hosts"},
        {"mpi", NULL, "auto takes it between hosts that meet only over MPI"},
        {"nccl", NULL, "auto takes it for device tensors"},
        {"cuda", NULL, "takes device tensors through host memory where nccl cannot serve"},
    };
    roundel_transport module;

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        roundel_fault probed = {0};
        roundel_status status = known[i].built_in != NULL
                                    ? known[i].built_in->probe(&probed)
                                    : module_load(options, known[i].name, &module, &probed);

        report_transport(to, known[i].name, known[i].use, status, &probed);
    }
    if (options->transport.choice == TRANSPORT_BY_PATH) {
        roundel_fault probed = {0};
        roundel_status status = module_load_chosen(options, &module, &probed);

        report_transport(to, status == ROUNDEL_OK ? module.name : "module", ASKED_FOR, status,
                         &probed);
    }
}

static void report_encryption(fact_sink to, const options *options)
{
    static const char *const extents[] = {[ENCRYPT_NOTHING] = "off",
                                          [ENCRYPT_BETWEEN_HOSTS] = "between hosts",
                                          [ENCRYPT_ALL] = "everywhere"};
    roundel_fault note;

    fault_set(&note, ROUNDEL_OK, "AES-256-GCM, from %s", cipher_describe());
    to.callback("encryption", "tcp", extents[options->encrypt],
                options->encrypt == ENCRYPT_NOTHING ? "as ROUNDEL_ENCRYPT asks" : note.message,
                to.user);
    to.callback("encryption", "mpi, nccl", "none", "their own traffic is not Roundel's to encrypt",
                to.user);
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

    report_transports((fact_sink){group, callback, user}, &options);
    report_encryption((fact_sink){group, callback, user}, &options);
    report_kernels(instructions, callback, user);
    options_report(&options, callback, user);
    return ROUNDEL_OK;
}

_Static_assert(sizeof(option_path) <= ROUNDEL_OPTION_BYTES, "the longest value fits");

roundel_status roundel_read_option(const char *name, const char *text, char *out)
{
    roundel_fault fault;

    if (name == NULL || out == NULL)
        return refuse("roundel_read_option: %s is NULL", name == NULL ? "name" : "out");

    struct text value = text_in(out, ROUNDEL_OPTION_BYTES);
    return options_read_one(name, text, &value, &fault) == ROUNDEL_OK ? ROUNDEL_OK
                                                                      : report_fault(&fault);
}
