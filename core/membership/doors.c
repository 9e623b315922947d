/* Where an elastic process listens, and where it looks for its job.
 *
 * Its door is a port of its own. All members on a host also share MASTER_PORT there, the porch, so
 * a newcomer needs to know only some host on which the job still runs. */
#include <stdlib.h>

#include "delegate.h"
#include "interfaces.h"
#include "launch/launchers.h"
#include "parse.h"
#include "thread.h"

static roundel_status add_contact(delegate *self, const char *source, const char *typed,
                                  size_t length, int port, roundel_fault *fault)
{
    launch named;
    endpoint_list found = {0};
    const char *trouble = launch_set_address(&named, typed, length) ? NULL : "it is too long";

    if (trouble == NULL && named.address[0] != '\0')
        trouble = endpoint_resolve(&found, named.address, port);
    if (trouble != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s gives %s: %s", source, quote(typed).string,
                    trouble);
    for (int i = 0; i < found.count; i++)
        endpoint_list_add(&self->contacts, &found.items[i]);
    return ROUNDEL_OK;
}

/* One name that leads somewhere is enough, since a host that is lost may take its name along. */
static roundel_status find_contacts(delegate *self, const launch *launch, roundel_fault *fault)
{
    const char *list = self->is_late ? self->options.join_hosts : launch->address;
    const char *source = self->is_late ? "ROUNDEL_JOIN_HOSTS" : "MASTER_ADDR";

    fault_set(fault, ROUNDEL_ERROR_INVALID, "%s names no host", source);
    for (const char *at = list; *at != '\0'; at += *at == ',') {
        size_t length = strcspn(at, ",");

        (void)add_contact(self, source, at, length, launch->ports.first, fault);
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
static roundel_status choose_address(const delegate *self, bool stays_here, endpoint *out,
                                     roundel_fault *fault)
{
    const options *options = &self->options;
    interface_list own;
    bool is_found = false;

    if (stays_here)
        return endpoint_parse(out, "127.0.0.1", 0) ? ROUNDEL_OK : fail_errno(fault, "no loopback");
    for (int i = 0; i < self->contacts.count && !is_found; i++)
        is_found = endpoint_facing(&self->contacts.items[i], out) && !endpoint_is_loopback(out);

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
    return status;
}

static roundel_status open_door(delegate *self, const launch *launch, roundel_fault *fault)
{
    bool stays_here = means_loopback(self->is_late ? self->options.join_hosts : launch->address);
    endpoint *door = &self->council.own.door;

    if (choose_address(self, stays_here, door, fault) != ROUNDEL_OK)
        return fault->status;
    self->porch = endpoint_at_port(stays_here ? *door : endpoint_anywhere(), launch->ports.first);
    if (stays_here)
        self->contacts = (endpoint_list){{self->porch}, 1};

    *door = endpoint_at_port(*door, 0);
    self->post.listeners[LISTENER_DOOR] = endpoint_listen_within(door, self->options.ports);
    if (self->post.listeners[LISTENER_DOOR] < 0)
        return fail_errno(fault, "cannot listen on %s", endpoint_host(door).string);
    return ROUNDEL_OK;
}

/* Another program may have the port on this host. Newcomers then come in by way of another. */
void delegate_open_porch(delegate *self)
{
    if (self->porch.length > 0)
        self->post.listeners[LISTENER_PORCH] = endpoint_listen_shared(&self->porch);
    self->porch.length = 0;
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
    return ROUNDEL_OK;
}

static int read_slot(void)
{
    const char *given = launch_variable("LOCAL_RANK");
    int64_t slot;

    return given != NULL && parse_integer(given, 0, MAX_MEMBERS, &slot) ? (int)slot : -1;
}

static roundel_status take_seat(delegate *self, const roundel_config *config, int *founders,
                                roundel_fault *fault)
{
    uint64_t numbers[2];
    launch launch;

    if (config->size == 0 && !delegate_claim_launch(self))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process is in the elastic job already; give a further group a rank and a "
                    "size of its own");
    if (read_launch(&launch, config, &self->options, fault) != ROUNDEL_OK ||
        find_contacts(self, &launch, fault) != ROUNDEL_OK)
        return fault->status;
    /* A launcher's own key is for one start of the job, and newcomers have another. */
    launch.job_key_is_common = false;
    if (secret_find(&self->secret, &launch, &self->options, fault) != ROUNDEL_OK ||
        open_door(self, &launch, fault) != ROUNDEL_OK)
        return fault->status;
    if (!fill_randomly(numbers, sizeof numbers))
        return fail_errno(fault, "cannot get random bytes");

    *founders = launch.rank == 0 && !self->is_late ? launch.size : 0;
    self->post.key = self->secret.key;
    self->slot = read_slot();

    council *council = delegate_lock(self);
    council->own.id = numbers[0] | 1;
    council->own.seniority = launch.rank;
    council->timeout = self->options.timeout;
    council->patience = self->options.start_timeout;
    council->contacts = self->contacts.items;
    council->contact_count = self->contacts.count;
    if (*founders > 0) {
        council_found(council, numbers[1] | 1);
        delegate_open_porch(self);
    } else {
        council_apply(council);
    }
    delegate_unlock(self);

    if (*founders > 0 && self->post.listeners[LISTENER_PORCH] < 0)
        return fail_errno(fault, "rank 0 cannot listen on port %d (MASTER_PORT)",
                          launch.ports.first);
    return delegate_start_thread(self) ? ROUNDEL_OK : fail_errno(fault, "cannot start a thread");
}

roundel_status delegate_start(const roundel_config *config, const options *options, delegate **out,
                              int *founders, roundel_fault *fault)
{
    delegate *self = calloc(1, sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);
    self->options = *options;
    self->is_late = options->join_hosts[0] != '\0';
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    cond_init_monotonic(&self->changed);
    self->bell = self->post.listeners[LISTENER_DOOR] = self->post.listeners[LISTENER_PORCH] = -1;
    for (int rank = 0; rank < MAX_MEMBERS; rank++)
        self->star[rank] = -1;

    roundel_status status = take_seat(self, config, founders, fault);
    if (status == ROUNDEL_OK)
        *out = self;
    else
        delegate_stop(self);
    return status;
}
