#include "agent_config.h"

#include <math.h>
#include <stdlib.h>

#include "bootstrap/listeners.h"
#include "clock.h"
#include "file.h"
#include "hash.h"
#include "interfaces.h"

enum {
    LONGEST_COMMAND = 16 << 20
};

static const double lookup_pause_seconds = 0.25;
static const double reminder_seconds = 10;

static roundel_status await_master_addr(contacts *out, const char *hosts, int port,
                                        const options *options, roundel_fault *fault)
{
    double deadline = clock_now() + options->start_timeout;
    double reminder = clock_now() + reminder_seconds;

    while (contacts_find(out, "MASTER_ADDR", hosts, port, fault) != ROUNDEL_OK) {
        if (!out->has_names || clock_now() >= deadline)
            return fault->status;
        if (clock_now() >= reminder) {
            log_line(options, LOG_WARNING, "still waiting for a name: %s", fault->message);
            reminder = INFINITY;
        }
        clock_sleep(lookup_pause_seconds);
    }
    return ROUNDEL_OK;
}

static uint32_t hash_command_line(void)
{
    file_content words = {0};
    bool is_read = file_load("/proc/self/cmdline", LONGEST_COMMAND, &words);
    uint64_t hash = is_read ? hash_bytes(0, words.items, words.count) : 0;

    free(words.items);
    return (uint32_t)hash;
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

/* `roundel run` gives newcomers the address that it knows each host by. */
static roundel_status add_launchers_address(endpoint_list *hosts, roundel_fault *fault)
{
    const char *given = launch_variable("ROUNDEL_HOST_ADDRESS");
    endpoint_list called = {.count = 1};
    interface_list own;

    if (given == NULL || !endpoint_parse(&called.items[0], given, 0))
        return ROUNDEL_OK;

    roundel_status status = interfaces_list(&own, fault);
    listeners_add_called(hosts, &called, &own);
    free(own.items);
    return status;
}

/* The job calls a lost rank's host at that rank's own address. A newcomer on this host may use
 * localhost, or the host's name, which Debian maps to 127.0.1.1. */
static roundel_status choose_shared_hosts(agent_config *out, const endpoint_list *contacts,
                                          const options *options, roundel_fault *fault)
{
    endpoint_list *hosts = &out->shared_hosts;
    endpoint loopback = endpoint_loopback();

    *hosts = (endpoint_list){{out->own.address}, 1};
    endpoint_list_add(hosts, &loopback);
    if (endpoint_parse(&loopback, "127.0.1.1", 0))
        endpoint_list_add(hosts, &loopback);
    if (add_launchers_address(hosts, fault) != ROUNDEL_OK)
        return fault->status;
    return listeners_choose(hosts, contacts, options->iface, fault);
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

roundel_status agent_config_read(agent_config *out, contacts *contacts,
                                 const roundel_config *config, const options *options,
                                 roundel_fault *fault)
{
    launch launch;

    *out =
        (agent_config){.is_late = options->join_hosts[0] != '\0', .local_rank = read_local_rank()};
    if (read_launch(&launch, config, options, fault) != ROUNDEL_OK)
        return fault->status;
    out->own.launch_rank = launch.rank;
    out->own.encryption = options->encrypt;
    if (!out->is_late && !launch_is_by_roundel_run(&launch)) {
        out->own.launch_size = launch.size;
        out->own.command = hash_command_line();
    }
    out->first_size = launch.rank == 0 && !out->is_late ? launch.size : 0;

    const char *hosts = out->is_late ? options->join_hosts : launch.address;
    int port = launch.ports.first;
    roundel_status status = out->is_late
                                ? contacts_find(contacts, "ROUNDEL_JOIN_HOSTS", hosts, port, fault)
                                : await_master_addr(contacts, hosts, port, options, fault);
    if (status != ROUNDEL_OK || secret_find(&out->secret, &launch, options, fault) != ROUNDEL_OK)
        return fault->status;
    out->shared_port = port;
    if (!means_loopback(hosts)) {
        if (choose_address(&contacts->found, options, &out->own.address, fault) != ROUNDEL_OK)
            return fault->status;
        return choose_shared_hosts(out, &contacts->found, options, fault);
    }
    out->own.address = endpoint_loopback();
    out->shared_hosts = (endpoint_list){{out->own.address}, 1};
    contacts->found = (endpoint_list){{endpoint_at_port(out->own.address, port)}, 1};
    contacts->has_names = false;
    return ROUNDEL_OK;
}
