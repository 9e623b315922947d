#include "agent_config.h"

#include <stdlib.h>

#include "interfaces.h"
#include "message.h"

static roundel_status add_contact(endpoint_list *contacts, const char *source, const char *typed,
                                  size_t length, int port, roundel_fault *fault)
{
    char host[ADDRESS_BYTES];
    endpoint_list found = {0};
    const char *trouble = launch_read_address(host, typed, length) ? NULL : "it is too long";

    if (trouble == NULL && host[0] != '\0')
        trouble = endpoint_resolve(&found, host, port);
    if (trouble != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s gives %s: %s", source, quote(typed).string,
                    trouble);
    for (int i = 0; i < found.count; i++)
        endpoint_list_add(contacts, &found.items[i]);
    return ROUNDEL_OK;
}

/* One name that resolves is enough, since a host that is lost may take its name along. */
static roundel_status find_contacts(agent_config *self, const char *hosts, int port,
                                    roundel_fault *fault)
{
    const char *source = self->is_late ? "ROUNDEL_JOIN_HOSTS" : "MASTER_ADDR";

    fault_set(fault, ROUNDEL_ERROR_INVALID, "%s names no host", source);
    for (const char *at = hosts; *at != '\0'; at += *at == ',') {
        size_t length = strcspn(at, ",");

        (void)add_contact(&self->contacts, source, at, length, port, fault);
        at += length;
    }
    return self->contacts.count > 0 ? ROUNDEL_OK : fault->status;
}

static bool means_loopback(const char *address)
{
    endpoint literal;

    return parse_is_word(address, "localhost") ||
           (endpoint_parse(&literal, address, 0) && endpoint_is_loopback(&literal));
}

/* A host's own name may stand for loopback, which is of no use to the others. */
static roundel_status choose_address(const endpoint_list *contacts, const options *options,
                                     endpoint *out, roundel_fault *fault)
{
    interface_list own;
    bool is_found = false;

    for (int i = 0; i < contacts->count && !is_found; i++)
        is_found = endpoint_facing(&contacts->items[i], out) && !endpoint_is_loopback(out);

    roundel_status status = interfaces_list(&own, fault);
    if (status == ROUNDEL_OK && own.count == 0)
        status = fail(fault, ROUNDEL_ERROR_INVALID, "no network interface is up");
    if (status == ROUNDEL_OK && !is_found)
        *out = own.items[0].address;
    if (status == ROUNDEL_OK && options->iface[0] != '\0' &&
        interfaces_choose(&own, options->iface, endpoint_family(out), out, fault) != ROUNDEL_OK)
        status = fail(fault, fault->status, "%s=%s: %s", options->iface_variable,
                      quote(options->iface).string, fault->message);
    free(own.items);
    *out = endpoint_at_port(*out, 0);
    return status;
}

static roundel_status read_launch(launch *launch, const roundel_config *config,
                                  const options *options, roundel_fault *fault)
{
    if (launch_identify(launch, config, fault) != ROUNDEL_OK)
        return fault->status;
    if (config->mpi_comm != NULL || options->transport.choice == TRANSPORT_MPI ||
        launch_is_by_mpi(launch))
        return fail(
            fault, ROUNDEL_ERROR_INVALID,
            "ROUNDEL_MIN_RANKS: a job under MPI cannot be elastic, since MPI does not outlive "
            "a lost rank; start it with `roundel run --min-np`");
    if (config->store_set != NULL || config->store_get != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "ROUNDEL_MIN_RANKS: an elastic job meets at an address, and not in a store");
    if (launch->size > MAX_MEMBERS && options->join_hosts[0] == '\0')
        return fail(fault, ROUNDEL_ERROR_INVALID, "an elastic job has at most %d ranks",
                    MAX_MEMBERS);
    if (launch_find_given_place(launch, config, options->ports, fault) != ROUNDEL_OK)
        return fault->status;
    if (launch->ports.first == 0 || (launch->address[0] == '\0' && options->join_hosts[0] == '\0'))
        return fail(
            fault, ROUNDEL_ERROR_INVALID,
            "ROUNDEL_MIN_RANKS needs MASTER_ADDR and MASTER_PORT, as `roundel run --min-np` "
            "sets them");
    /* A launcher's own key is for one start of the job, and newcomers have another. */
    launch->job_key_is_common = false;
    return ROUNDEL_OK;
}

static int read_local_rank(void)
{
    const char *given = launch_variable("LOCAL_RANK");
    int64_t number;

    return given != NULL && parse_integer(given, 0, MAX_MEMBERS, &number) ? (int)number : -1;
}

roundel_status agent_config_read(agent_config *out, const roundel_config *config,
                                 const options *options, roundel_fault *fault)
{
    launch launch;

    *out =
        (agent_config){.is_late = options->join_hosts[0] != '\0', .local_rank = read_local_rank()};
    if (read_launch(&launch, config, options, fault) != ROUNDEL_OK)
        return fault->status;
    out->launch_rank = launch.rank;
    out->first_size = launch.rank == 0 && !out->is_late ? launch.size : 0;

    const char *hosts = out->is_late ? options->join_hosts : launch.address;
    if (find_contacts(out, hosts, launch.ports.first, fault) != ROUNDEL_OK ||
        secret_find(&out->secret, &launch, options, fault) != ROUNDEL_OK)
        return fault->status;
    if (!means_loopback(hosts)) {
        out->shared_address = endpoint_at_port(endpoint_anywhere(), launch.ports.first);
        return choose_address(&out->contacts, options, &out->own_address, fault);
    }
    out->own_address = endpoint_loopback();
    out->shared_address = endpoint_at_port(out->own_address, launch.ports.first);
    out->contacts = (endpoint_list){{out->shared_address}, 1};
    return ROUNDEL_OK;
}
