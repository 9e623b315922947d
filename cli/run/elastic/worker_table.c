#include "worker_table.h"

#include <signal.h>
#include <stdlib.h>

#include "clock.h"

bool worker_is_stable(const worker *self)
{
    return self->is_started && clock_now() - self->started_at > WORKER_STABLE_SECONDS;
}

void worker_table_init(worker_table *self, cluster *cluster)
{
    *self = (worker_table){.cluster = cluster};
}

void worker_table_free(worker_table *self)
{
    for (size_t i = 0; i < self->workers.count; i++)
        free(self->workers.items[i]);
    free(self->workers.items);
}

/* Returns the table's own pointer to one of its workers. */
static worker *writable(worker_table *self, const worker *which)
{
    size_t i = 0;

    while (self->workers.items[i] != which)
        i++;
    return self->workers.items[i];
}

const worker *worker_table_add(worker_table *self, size_t host_index, const host *at,
                               placement place, bool is_joiner)
{
    worker *added = malloc(sizeof *added);

    if (!added || !array_push(&self->workers, added)) {
        free(added);
        return NULL;
    }
    *added = (worker){host_index, *at, place, .is_joiner = is_joiner, .started_at = clock_now()};
    added->host.slots = 1;
    added->host.first_rank = place.rank;
    return added;
}

int worker_table_connect(worker_table *self, const worker *which, remote_callbacks callbacks,
                         roundel_fault *fault)
{
    return cluster_connect(self->cluster, &which->host, callbacks, &writable(self, which)->remote,
                           fault);
}

const worker *worker_table_at(const worker_table *self, size_t index)
{
    return index < self->workers.count ? self->workers.items[index] : NULL;
}

const worker *worker_table_find(const worker_table *self, int id)
{
    for (size_t i = 0; i < self->workers.count; i++)
        if (!self->workers.items[i]->has_ended && self->workers.items[i]->place.rank == id)
            return self->workers.items[i];
    return NULL;
}

const worker *worker_table_find_remote(const worker_table *self, const remote *connection)
{
    for (size_t i = 0; i < self->workers.count; i++)
        if (self->workers.items[i]->remote == connection)
            return self->workers.items[i];
    return NULL;
}

int worker_table_count(const worker_table *self, size_t host_index)
{
    int count = 0;

    for (size_t i = 0; i < self->workers.count; i++) {
        const worker *each = self->workers.items[i];

        if (!each->has_ended && (host_index == ANY_HOST || each->host_index == host_index))
            count++;
    }
    return count;
}

bool worker_table_has_job(const worker_table *self)
{
    for (size_t i = 0; i < self->workers.count; i++) {
        const worker *each = self->workers.items[i];

        if (!each->has_ended && (each->is_started || !each->is_joiner))
            return true;
    }
    return false;
}

void worker_table_mark_started(worker_table *self, const worker *which)
{
    worker *started = writable(self, which);

    started->is_started = true;
    started->started_at = clock_now();
}

void worker_table_mark_frozen(worker_table *self, const worker *which)
{
    writable(self, which)->times_frozen++;
}

void worker_table_mark_ended(worker_table *self, const worker *which)
{
    writable(self, which)->has_ended = true;
}

void worker_table_ask_to_leave(worker_table *self, const worker *which)
{
    writable(self, which)->is_leaving = true;
    if (!which->remote) {
        cluster_ask_local_rank_to_leave(self->cluster, which->place.rank);
    } else if (which->is_started) {
        remote_ask_to_stop(which->remote, SIGTERM);
    } else {
        remote_disconnect(which->remote);
        worker_table_mark_ended(self, which);
    }
}

void worker_table_kill(worker_table *self, const worker *which)
{
    if (which->remote)
        remote_signal_tree(which->remote, SIGKILL);
    else
        cluster_kill_local_rank(self->cluster, which->place.rank);
}

/* A worker stays as long as its remote does, because the remote points to the worker's host. */
void worker_table_remove_ended(worker_table *self)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->workers.count; i++) {
        worker *each = self->workers.items[i];

        if (!each->has_ended || (each->remote && !remote_can_free(each->remote))) {
            self->workers.items[kept++] = each;
            continue;
        }
        if (each->remote)
            cluster_remove_remote(self->cluster, each->remote);
        free(each);
    }
    self->workers.count = kept;
    cluster_remove_ended_ranks(self->cluster);
}
