#include "static_job.h"

#include <stdlib.h>

#include "descriptor.h"

typedef struct host_state {
    remote *remote; /* NULL for this host. */
    host_identity identity;
} host_state;

struct static_job {
    const job_context *job;
    host_error_callback *on_error;
    void *user;

    host_identity local;
    size_t unanswered_count;
    bool has_spawned;
    /* Rank 0 will listen on this port. The socket holds it if rank 0 runs here, and is else -1. */
    int port;
    int port_socket;
    servers *servers; /* NULL if there are none. */
    /* There is one for each of the job's hosts, in their order. */
    host_state hosts[];
};

static void report_error(static_job *self, int status, const char *message)
{
    cluster_stop_spawning(self->job->cluster);
    self->on_error(self->user, status, message, false);
}

static placement placement_of(const job_context *job, const host *at, int local_rank)
{
    placement place = {at->first_rank + local_rank, job->spec->size, local_rank,
                       .local_size = at->slots,
                       .early_signals = cluster_notifications(job->cluster)};

    for (const host *each = job->hosts; each < job->hosts + job->host_count; each++) {
        if (each->slots <= local_rank)
            continue;
        place.cross_size++;
        if (each < at)
            place.cross_rank++;
    }
    return place;
}

static const host_identity *first_other_host(const static_job *self)
{
    for (size_t i = 0; i < self->job->host_count; i++)
        if (self->hosts[i].remote && !host_identity_is_same(&self->local, &self->hosts[i].identity))
            return &self->hosts[i].identity;
    return NULL;
}

/* Other hosts can most likely reach this one at the address from which it would connect to them. */
static roundel_status find_own_address(const static_job *self, endpoint_text *out,
                                       roundel_fault *fault)
{
    const host_identity *other = first_other_host(self);
    endpoint far;
    endpoint near;
    bool has_route =
        other && endpoint_parse(&far, other->address.string, 0) && endpoint_facing(&far, &near);

    return rendezvous_address(has_route ? &near : NULL, out, fault);
}

/* This is not an error, since containers on one network may each have devices of their own. */
static void note_second_name(const static_job *self, size_t index)
{
    const job_context *job = self->job;

    for (size_t i = 0; i < index; i++) {
        if (host_identity_is_same(&self->hosts[i].identity, &self->hosts[index].identity)) {
            console_log(job->out,
                        "note: %s and %s are one host, whose ranks then repeat each LOCAL_RANK; "
                        "give it one name",
                        job->hosts[i].name, job->hosts[index].name);
            return;
        }
    }
}

/* Ranks that looked for rank 0 on their own host would wait for all of the start timeout. */
static roundel_status check_addresses(static_job *self, roundel_fault *fault)
{
    const job_context *job = self->job;
    const host_identity *first = &self->hosts[0].identity;

    for (size_t i = 0; i < job->host_count; i++) {
        host_identity *identity = &self->hosts[i].identity;
        /* As USER@HOST, this host is reached by ssh too, perhaps over loopback, from which its
         * agent learns no useful address. */
        bool is_here = job->hosts[i].is_local || host_identity_is_same(identity, &self->local);

        if (is_here && job->host_count > 1 &&
            find_own_address(self, &identity->address, fault) != ROUNDEL_OK)
            return fail(fault, fault->status, "%s: %s", job->hosts[i].name, fault->message);
        if (host_addresses_collide(identity, first))
            return fail(fault, ROUNDEL_ERROR_INVALID,
                        "%s and %s both give the address %s, so their ranks cannot meet; set "
                        "--network-interface to an interface or a subnet that links all hosts",
                        job->hosts[0].name, job->hosts[i].name, first->address.string);
        note_second_name(self, i);
    }
    return ROUNDEL_OK;
}

static roundel_status export_rendezvous(static_job *self, roundel_fault *fault)
{
    const job_context *job = self->job;
    const char *address = self->hosts[0].identity.address.string;

    if (job->hosts[0].is_local && rendezvous_reserve_port(job->host_count == 1, &self->port_socket,
                                                          &self->port, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "%s: %s", job->hosts[0].name, fault->message);
    if (setenv("MASTER_ADDR", address, 1) != 0 || !export_number("MASTER_PORT", self->port))
        return fail_errno(fault, "cannot set the environment");
    if (job->spec->is_verbose)
        console_log(job->out, "the ranks meet at %s port %d", address, self->port);
    return ROUNDEL_OK;
}

static void spawn_remote_ranks(const static_job *self, remote *connection)
{
    const host *at = remote_host(connection);

    remote_export(connection, "MASTER_ADDR");
    remote_export(connection, "MASTER_PORT");
    for (int i = 0; i < at->slots; i++) {
        placement place = placement_of(self->job, at, i);

        remote_spawn(connection, &place);
    }
}

static void spawn_local_ranks(static_job *self, const host *at)
{
    cluster *cluster = self->job->cluster;
    roundel_fault fault;
    int status = 0;

    if (setenv("HOROVOD_HOSTNAME", at->name, 1) != 0) {
        fault_set_from_errno(&fault, "cannot set the environment");
        status = EXIT_FAILURE;
    }
    for (int i = 0; i < at->slots && status == 0; i++) {
        placement place = placement_of(self->job, at, i);

        status = cluster_spawn_local(cluster, &place,
                                     place.rank == 0 ? INPUT_INHERITED : INPUT_NONE, &fault);
    }
    if (status == 0)
        return;
    if (cluster_has_remotes(cluster))
        fault_set(&fault, fault.status, "%s: %s", at->name, fault.message);
    report_error(self, status, fault.message);
}

static void spawn_if_all_are_ready(static_job *self)
{
    const job_context *job = self->job;
    roundel_fault fault;

    if (!cluster_can_spawn(job->cluster) || self->unanswered_count > 0)
        return;
    if (check_addresses(self, &fault) != ROUNDEL_OK ||
        export_rendezvous(self, &fault) != ROUNDEL_OK) {
        report_error(self, EXIT_FAILURE, fault.message);
        return;
    }
    self->has_spawned = true;
    if (self->servers)
        servers_start(self->servers);
    for (size_t i = 0; i < job->host_count; i++)
        if (self->hosts[i].remote)
            spawn_remote_ranks(self, self->hosts[i].remote);
    for (size_t i = 0; i < job->host_count; i++)
        if (job->hosts[i].is_local)
            spawn_local_ranks(self, &job->hosts[i]);
}

static void on_remote_ready(void *user, remote *from, const host_identity *identity, int port)
{
    static_job *self = user;
    const host *at = remote_host(from);
    size_t index = (size_t)(at - self->job->hosts);

    if (self->job->spec->is_verbose)
        console_log(self->job->out, "%s is ready, at %s", at->name, identity->address.string);
    self->hosts[index].identity = *identity;
    if (index == 0)
        self->port = port;
    self->unanswered_count--;
    spawn_if_all_are_ready(self);
}

static void on_remote_error(void *user, remote *from, int status, const char *message)
{
    static_job *self = user;

    cluster_stop_spawning(self->job->cluster);
    self->on_error(self->user, status, message, self->has_spawned && !remote_is_running(from));
}

static void on_server_error(void *user, int status, const char *message)
{
    report_error(user, status, message);
}

static_job *static_job_create(const job_context *job, host_error_callback *on_error, void *user)
{
    static_job *self = calloc(1, sizeof *self + job->host_count * sizeof *self->hosts);

    if (!self)
        return NULL;
    self->job = job;
    self->on_error = on_error;
    self->user = user;
    self->local = host_identity_local();
    self->port_socket = -1;
    if (job->spec->servers.count == 0 ||
        (self->servers = servers_create(job, on_server_error, self)))
        return self;
    free(self);
    return NULL;
}

void static_job_start(static_job *self)
{
    const job_context *job = self->job;
    remote_callbacks callbacks = {on_remote_ready, on_remote_error, self};
    roundel_fault fault;
    int status = 0;

    for (size_t i = 0; i < job->host_count; i++) {
        const host *at = &job->hosts[i];

        if (job->spec->is_verbose)
            console_log(job->out, "%s gets ranks %d to %d%s", at->name, at->first_rank,
                        at->first_rank + at->slots - 1, at->is_local ? "" : ", over ssh");
        if (at->is_local) {
            self->hosts[i].identity = self->local;
        } else if (status == 0) {
            self->unanswered_count++;
            status = cluster_connect(job->cluster, at, callbacks, &self->hosts[i].remote, &fault);
        }
    }
    if (status != 0)
        report_error(self, status, fault.message);
    spawn_if_all_are_ready(self);
}

servers *static_job_servers(const static_job *self)
{
    return self ? self->servers : NULL;
}

void static_job_free(static_job *self)
{
    if (!self)
        return;
    descriptor_close(&self->port_socket);
    servers_free(self->servers);
    free(self);
}
