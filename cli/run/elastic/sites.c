/* Which hosts the pool may use, and who has to leave when that changes. */
#include <stdlib.h>
#include <strings.h>

#include "clock.h"
#include "parts.h"

enum {
    DISCOVERY_SECONDS = 1
};

static site *site_named(const pool *self, const host *named)
{
    for (site *each = self->sites.items; each < self->sites.items + self->sites.count; each++) {
        if (named->is_local ? each->host.is_local : strcasecmp(each->host.name, named->name) == 0)
            return each;
    }
    return NULL;
}

static void give_notice(pool *self, hand *worker)
{
    worker->has_notice = true;
    console_say(self->fleet->out, "asking worker %d to leave, since %s no longer has its slot",
                worker->seat.rank, worker->host.name);
    if (!worker->remote) {
        squad_signal_rank(&self->fleet->here, worker->seat.rank, SIGTERM, false);
    } else if (worker->is_started) {
        channel_send(&worker->remote->agent, FRAME_SIGNAL_RANKS, SIGTERM, NULL, 0);
    } else {
        remote_hang_up(worker->remote);
        worker->is_over = true;
    }
}

static bool is_staying(const hand *worker)
{
    return !worker->is_over && !worker->has_notice;
}

static bool has_slot(const pool *self, const hand *worker)
{
    return worker->seat.local_rank < self->sites.items[worker->site].host.slots;
}

/* The oldest stays, slot or not, until one with a slot can be trusted to have the state. */
static void give_notices(pool *self)
{
    bool has_keeper = false;

    for (size_t i = 0; i < self->hands.count; i++) {
        const hand *each = self->hands.items[i];

        has_keeper |= is_staying(each) && has_slot(self, each) && each->is_started &&
                      (!each->is_late || clock_now() > each->began + PROBATION_SECONDS);
    }
    for (size_t i = 0; i < self->hands.count; i++) {
        hand *each = self->hands.items[i];

        if (!is_staying(each))
            continue;
        if (!has_slot(self, each) && (has_keeper || !each->is_started))
            give_notice(self, each);
        has_keeper |= each->is_started;
    }
}

bool pool_adopt_hosts(pool *self, const host *hosts, size_t count)
{
    for (size_t i = 0; i < self->sites.count; i++)
        self->sites.items[i].host.slots = 0;
    for (const host *each = hosts; each < hosts + count; each++) {
        site *known = site_named(self, each);

        if (known)
            known->host.slots = each->slots;
        else if (!array_push(&self->sites, (site){.host = *each}))
            return false;
    }
    self->has_hosts = true;

    give_notices(self);
    return true;
}

/* The hosts that it last gave stay in use, unless it has never given any. */
static void note_discovery(pool *self, roundel_status status, const roundel_fault *fault)
{
    if (status != ROUNDEL_OK && !self->has_hosts)
        pool_end(self, EXIT_FAILURE, fault->message);
    else if (status != ROUNDEL_OK && !self->has_complained)
        console_say(self->fleet->out, "%s; keeping the hosts that it gave before", fault->message);
    self->has_complained = status != ROUNDEL_OK;
    self->next_discovery = clock_now() + DISCOVERY_SECONDS;
}

void pool_discover(pool *self)
{
    roundel_fault fault;

    if (self->discovery.command && clock_now() >= self->next_discovery &&
        discovery_poll(&self->discovery, self->fleet->here.file_limit, &fault) != ROUNDEL_OK)
        note_discovery(self, ROUNDEL_ERROR_SYSTEM, &fault);
}

void pool_note_child(pool *self, pid_t id, int wait_status)
{
    host_list found = {0};
    roundel_fault fault;

    if (id != self->discovery.id)
        return;

    roundel_status status = discovery_conclude(&self->discovery, wait_status, &found, &fault);
    if (!self->fleet->is_recalled) {
        if (status == ROUNDEL_OK && !pool_adopt_hosts(self, found.items, found.count))
            status = fail_no_memory(&fault);
        note_discovery(self, status, &fault);
    }
    free(found.items);
}
