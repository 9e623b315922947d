/* Starts the pool's workers. */
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "macros.h"
#include "parts.h"
#include "text.h"

static bool works_at(const hand *worker, size_t site)
{
    return !worker->is_over && (site == ANY_SITE || worker->site == site);
}

int pool_count(const pool *self, size_t site)
{
    int count = 0;

    for (size_t i = 0; i < self->hands.count; i++)
        count += works_at(self->hands.items[i], site);
    return count;
}

/* As a local rank at that site or, with ANY_SITE, as a worker's number. */
static bool is_taken(const pool *self, size_t site, int number)
{
    for (size_t i = 0; i < self->hands.count; i++) {
        const hand *each = self->hands.items[i];

        if (works_at(each, site) &&
            (site == ANY_SITE ? each->seat.rank : each->seat.local_rank) == number)
            return true;
    }
    return false;
}

static int lowest_free(const pool *self, size_t site, int number)
{
    while (is_taken(self, site, number))
        number++;
    return number;
}

static int slots_at(const pool *self, size_t site)
{
    return clock_now() >= self->sites.items[site].resting_until ? self->sites.items[site].host.slots
                                                                : 0;
}

static int slots_in_all(const pool *self)
{
    int slots = 0;

    for (size_t site = 0; site < self->sites.count; site++)
        slots = MIN(slots + slots_at(self, site), self->fleet->plan->most);
    return slots;
}

/* The hosts on which a newcomer may find the job. Those with the oldest workers come first. */
static bool export_contacts(const pool *self, const hand *worker)
{
    char list[MAX_ENDPOINTS * sizeof(endpoint_text) + 1];
    text out = TEXT_IN(list);
    size_t listed[MAX_ENDPOINTS];
    size_t count = 0;

    for (size_t i = 0; i < self->hands.count; i++) {
        const hand *each = self->hands.items[i];
        size_t place = 0;

        while (place < count && listed[place] != each->site)
            place++;
        if (worker->is_late && each->is_started && !each->is_over && place == count &&
            count < MAX_ENDPOINTS) {
            listed[count++] = each->site;
            text_add(&out, "%s%s", count > 1 ? "," : "",
                     self->sites.items[each->site].address.string);
        }
    }
    if (worker->is_late && count == 0)
        text_add(&out, "%s", self->sites.items[worker->site].address.string);
    return setenv("ROUNDEL_JOIN_HOSTS", list, 1) == 0;
}

static roundel_status export_place(pool *self, hand *worker, int port, roundel_fault *fault)
{
    if (!export_contacts(self, worker) || setenv("HOROVOD_HOSTNAME", worker->host.name, 1) != 0 ||
        (!self->is_founded &&
         (setenv("MASTER_ADDR", self->sites.items[worker->site].address.string, 1) != 0 ||
          !export_number("MASTER_PORT", port))))
        return fail_errno(fault, "cannot set the environment");
    return ROUNDEL_OK;
}

static void hire_for_every_slot(pool *self, int founders);

/* The other founders follow the first, once it is known where they will find it. */
static void note_start(hand *worker)
{
    pool *self = worker->pool;

    worker->is_started = true;
    worker->began = clock_now();
    if (self->fleet->plan->is_verbose || worker->is_late)
        console_say(self->fleet->out, "starting worker %d on %s", worker->seat.rank,
                    worker->host.name);
    if (!self->is_founded) {
        self->is_founded = true;
        hire_for_every_slot(self, worker->seat.size);
    }
}

static void on_ready(remote *there)
{
    hand *worker = there->user;
    pool *self = worker->pool;
    roundel_fault fault;

    self->sites.items[worker->site].address = there->place.address;
    if (export_place(self, worker, there->port, &fault) != ROUNDEL_OK) {
        pool_note_trouble(worker, EXIT_FAILURE, fault.message);
        return;
    }
    remote_export(there, "MASTER_ADDR");
    remote_export(there, "MASTER_PORT");
    remote_export(there, "ROUNDEL_JOIN_HOSTS");
    remote_start(there, &worker->seat);
    note_start(worker);
}

static void on_trouble(remote *there, int status, const char *message)
{
    pool_note_trouble(there->user, status, message);
}

/* Returns 0, or an exit status with `fault`. */
static int start_here(pool *self, hand *worker, roundel_fault *fault)
{
    fleet *fleet = self->fleet;
    const job_plan *plan = fleet->plan;
    bool is_alone = !plan->discovery && self->sites.count == 1;
    endpoint_text *address = &self->sites.items[worker->site].address;
    int port = 0;

    *address = fleet->place.address;
    if ((!is_alone && reception_address(NULL, address, fault) != ROUNDEL_OK) ||
        (!self->is_founded && fleet->reservation < 0 &&
         reception_reserve(is_alone, &fleet->reservation, &port, fault) != ROUNDEL_OK) ||
        export_place(self, worker, port, fault) != ROUNDEL_OK)
        return EXIT_FAILURE;

    int status =
        squad_start(&fleet->here, &worker->seat, plan->command, plan->binds, INPUT_NONE, fault);
    if (status == 0)
        note_start(worker);
    return status;
}

/* `founders` is 0 for one that joins a job which is running. */
static void hire(pool *self, size_t site, int founders)
{
    const job_plan *plan = self->fleet->plan;
    const host *at = &self->sites.items[site].host;
    seat seat = {.rank = lowest_free(self, ANY_SITE, self->is_founded),
                 .size = founders > 0 ? founders : plan->size,
                 .local_rank = lowest_free(self, site, 0),
                 .local_size = MIN(at->slots, plan->most),
                 .cross_size = 1};
    hand *worker = malloc(sizeof *worker);
    roundel_fault fault;

    if (!worker || !array_push(&self->hands, worker)) {
        free(worker);
        pool_end(self, EXIT_FAILURE, "out of memory");
        return;
    }
    *worker = (hand){self, site, *at, seat, .is_late = founders == 0, .began = clock_now()};
    worker->host.slots = 1;
    worker->host.first_rank = seat.rank;

    remote blank = {plan,     &worker->host, &self->fleet->audience,
                    on_ready, on_trouble,    .user = worker};
    int status = at->is_local ? start_here(self, worker, &fault)
                              : fleet_call(self->fleet, &blank, &worker->remote, &fault);
    if (status != 0)
        pool_note_trouble(worker, status, fault.message);
}

static void hire_for_every_slot(pool *self, int founders)
{
    int wanted = founders > 0 ? founders : self->fleet->plan->most;

    for (size_t site = 0; site < self->sites.count; site++) {
        while (!self->fleet->is_recalled && pool_count(self, site) < slots_at(self, site) &&
               pool_count(self, ANY_SITE) < wanted)
            hire(self, site, founders);
    }
}

void pool_hire(pool *self)
{
    size_t site = 0;

    if (self->is_founded) {
        hire_for_every_slot(self, 0);
    } else if (pool_count(self, ANY_SITE) == 0 &&
               slots_in_all(self) >= self->fleet->plan->first_size) {
        while (slots_at(self, site) == 0)
            site++;
        hire(self, site, slots_in_all(self));
    }
}
