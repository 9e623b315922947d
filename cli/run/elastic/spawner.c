#include "spawner.h"

#include <stdlib.h>

#include "descriptor.h"
#include "macros.h"
#include "text.h"

enum {
    /* This stands in place of the number of initial workers, for workers that come after them. */
    AS_JOINER = 0
};

static void spawn_in_free_slots(spawner *self, int initial_count);

void spawner_init(spawner *self, const job_context *job, host_table *hosts, worker_table *workers,
                  spawn_error_callback *on_error, void *user)
{
    *self = (spawner){job, hosts, workers, on_error, user, .port_socket = -1};
}

void spawner_free(spawner *self)
{
    descriptor_close(&self->port_socket);
}

bool spawner_has_started_job(const spawner *self)
{
    return self->has_started_job;
}

static int lowest_free_id(const spawner *self)
{
    int id = self->has_started_job ? 1 : 0;

    while (worker_table_find(self->workers, id))
        id++;
    return id;
}

static bool is_local_rank_taken(const spawner *self, size_t host_index, int local_rank)
{
    const worker *each;

    for (size_t i = 0; (each = worker_table_at(self->workers, i)); i++)
        if (!each->has_ended && each->host_index == host_index &&
            each->place.local_rank == local_rank)
            return true;
    return false;
}

static int lowest_free_local_rank(const spawner *self, size_t host_index)
{
    int local_rank = 0;

    while (is_local_rank_taken(self, host_index, local_rank))
        local_rank++;
    return local_rank;
}

static bool contains(const size_t *indices, size_t count, size_t wanted)
{
    for (size_t i = 0; i < count; i++)
        if (indices[i] == wanted)
            return true;
    return false;
}

/* Lists the hosts on which a joiner may find the job, those with the oldest workers first. */
static void add_join_hosts(const spawner *self, const worker *joiner, text *out)
{
    size_t listed[MAX_ENDPOINTS];
    size_t count = 0;
    const worker *each;

    for (size_t i = 0; count < MAX_ENDPOINTS && (each = worker_table_at(self->workers, i)); i++) {
        if (!each->is_started || each->has_ended || contains(listed, count, each->host_index))
            continue;
        text_add(out, "%s%s", count > 0 ? "," : "",
                 host_table_address(self->hosts, each->host_index));
        listed[count++] = each->host_index;
    }
    if (count == 0)
        text_add(out, "%s", host_table_address(self->hosts, joiner->host_index));
}

/* Worker 0 sets the rendezvous, and the variables then stay as they are for all later workers. */
static roundel_status export_variables(const spawner *self, const worker *next, int port,
                                       roundel_fault *fault)
{
    char join_hosts[MAX_ENDPOINTS * sizeof(endpoint_text) + 1];
    text list = TEXT_IN(join_hosts);

    if (next->is_joiner)
        add_join_hosts(self, next, &list);
    if (setenv("ROUNDEL_JOIN_HOSTS", join_hosts, 1) != 0 ||
        setenv("ROUNDEL_HOST_ADDRESS", host_table_address(self->hosts, next->host_index), 1) != 0 ||
        setenv("HOROVOD_HOSTNAME", next->host.name, 1) != 0)
        return fail_errno(fault, "cannot set the environment");
    if (self->has_started_job)
        return ROUNDEL_OK;
    if (setenv("MASTER_ADDR", host_table_address(self->hosts, next->host_index), 1) != 0 ||
        !export_number("MASTER_PORT", port))
        return fail_errno(fault, "cannot set the environment");
    return ROUNDEL_OK;
}

static void note_started(spawner *self, const worker *started)
{
    worker_table_mark_started(self->workers, started);
    if (self->job->spec->is_verbose || started->is_joiner)
        console_log(self->job->out, "starting worker %d on %s", started->place.rank,
                    started->host.name);
    if (!self->has_started_job) {
        self->has_started_job = true;
        spawn_in_free_slots(self, started->place.size);
    }
}

/* A signal that came before a joiner was not meant for it. */
static placement placement_of(const spawner *self, const worker *next)
{
    placement place = next->place;

    if (!next->is_joiner)
        place.early_signals = cluster_notifications(self->job->cluster);
    return place;
}

static void on_remote_ready(void *user, remote *from, const host_identity *identity, int port)
{
    spawner *self = user;
    const worker *next = worker_table_find_remote(self->workers, from);
    placement place = placement_of(self, next);
    roundel_fault fault;

    host_table_set_address(self->hosts, next->host_index, &identity->address);
    if (export_variables(self, next, port, &fault) != ROUNDEL_OK) {
        self->on_error(self->user, next, EXIT_FAILURE, fault.message);
        return;
    }
    remote_export(from, "MASTER_ADDR");
    remote_export(from, "MASTER_PORT");
    remote_export(from, "ROUNDEL_JOIN_HOSTS");
    remote_export(from, "ROUNDEL_HOST_ADDRESS");
    remote_spawn(from, &place);
    note_started(self, next);
}

static void on_remote_error(void *user, remote *from, int status, const char *message)
{
    spawner *self = user;

    self->on_error(self->user, worker_table_find_remote(self->workers, from), status, message);
}

static roundel_status prepare_local(spawner *self, const worker *next, roundel_fault *fault)
{
    bool is_single_host = !self->job->spec->discovery_command && host_table_count(self->hosts) == 1;
    endpoint_text address = host_identity_local().address;
    int port = 0;

    if (!is_single_host && rendezvous_address(NULL, &address, fault) != ROUNDEL_OK)
        return fault->status;
    host_table_set_address(self->hosts, next->host_index, &address);
    if (!self->has_started_job && self->port_socket < 0 &&
        rendezvous_reserve_port(is_single_host, &self->port_socket, &port, fault) != ROUNDEL_OK)
        return fault->status;
    return export_variables(self, next, port, fault);
}

/* Returns 0, or fills in `fault` and returns an exit status. */
static int spawn_local(spawner *self, const worker *next, roundel_fault *fault)
{
    if (prepare_local(self, next, fault) != ROUNDEL_OK)
        return EXIT_FAILURE;

    placement place = placement_of(self, next);
    int status = cluster_spawn_local(self->job->cluster, &place, INPUT_NONE, fault);
    if (status == 0)
        note_started(self, next);
    return status;
}

static void spawn(spawner *self, size_t host_index, int initial_count)
{
    const job_spec *spec = self->job->spec;
    const host *at = host_table_host(self->hosts, host_index);
    bool is_joiner = initial_count == AS_JOINER;
    placement place = {
        .rank = lowest_free_id(self),
        .size = is_joiner ? spec->size : initial_count,
        .local_rank = lowest_free_local_rank(self, host_index),
        .local_size = MIN(at->slots, spec->max_workers),
        .cross_size = 1,
    };
    const worker *next = worker_table_add(self->workers, host_index, at, place, is_joiner);
    remote_callbacks callbacks = {on_remote_ready, on_remote_error, self};
    roundel_fault fault;

    if (!next) {
        self->on_error(self->user, NULL, EXIT_FAILURE, "out of memory");
        return;
    }

    int status = at->is_local ? spawn_local(self, next, &fault)
                              : worker_table_connect(self->workers, next, callbacks, &fault);
    if (status != 0)
        self->on_error(self->user, next, status, fault.message);
}

static void spawn_in_free_slots(spawner *self, int initial_count)
{
    int wanted = initial_count == AS_JOINER ? self->job->spec->max_workers : initial_count;

    for (size_t i = 0; i < host_table_count(self->hosts); i++) {
        while (cluster_can_spawn(self->job->cluster) &&
               worker_table_count(self->workers, i) < host_table_usable_slots(self->hosts, i) &&
               worker_table_count(self->workers, ANY_HOST) < wanted)
            spawn(self, i, initial_count);
    }
}

static void spawn_first_worker(spawner *self)
{
    size_t first_host = 0;
    int slots = 0;

    for (size_t i = 0; i < host_table_count(self->hosts); i++) {
        if (slots == 0)
            first_host = i;
        slots += host_table_usable_slots(self->hosts, i);
        slots = MIN(slots, self->job->spec->max_workers);
    }
    if (slots >= self->job->spec->initial_workers)
        spawn(self, first_host, slots);
}

void spawner_fill_slots(spawner *self)
{
    if (self->has_started_job)
        spawn_in_free_slots(self, AS_JOINER);
    else if (worker_table_count(self->workers, ANY_HOST) == 0)
        spawn_first_worker(self);
}
