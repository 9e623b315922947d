#include "pool.h"

#include <stdlib.h>

#include "clock.h"
#include "macros.h"
#include "parts.h"

enum {
    REVIEW_MILLISECONDS = 50
};

void pool_end(pool *self, int status, const char *message)
{
    self->fleet->is_recalled = true;
    self->on_end(self->fleet->audience.user, status, message);
}

/* A job may go through any number of workers. */
static void forget_past_workers(pool *self)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->hands.count; i++) {
        hand *each = self->hands.items[i];

        if (!each->is_over || (each->remote && !remote_is_spent(each->remote))) {
            self->hands.items[kept++] = each;
            continue;
        }
        if (each->remote)
            fleet_forget(self->fleet, each->remote);
        free(each);
    }
    self->hands.count = kept;
    squad_forget_ended(&self->fleet->here);
}

static void review(uv_timer_t *timer)
{
    pool *self = timer->data;
    const job_plan *plan = self->fleet->plan;
    double now = clock_now();
    roundel_fault fault;

    if (self->fleet->is_recalled)
        return;
    forget_past_workers(self);
    if (self->finished_at > 0 && !pool_is_in_doubt(self, now)) {
        pool_await_the_rest(self, now);
        return;
    }

    pool_discover(self);
    if (now >= self->paused_until)
        pool_hire(self);
    if (!self->is_founded && !self->fleet->is_recalled && now > self->began + plan->start_timeout) {
        fault_set(&fault, ROUNDEL_ERROR_TIMEOUT,
                  "the job has not had hosts for %d workers within the start timeout of %g s",
                  plan->first_size, plan->start_timeout);
        pool_end(self, EXIT_FAILURE, fault.message);
    }
}

void pool_open(pool *self, uv_loop_t *loop, struct rlimit file_limit)
{
    fleet *fleet = self->fleet;
    roundel_fault fault;
    roundel_status status = fleet_open(fleet, loop, file_limit, &fault);

    self->began = clock_now();
    self->discovery.command = fleet->plan->discovery;
    self->discovery.usual_slots = MAX(fleet->plan->slots_per_host, 1);
    self->timer.data = self;
    if (status == ROUNDEL_OK &&
        ((!fleet->plan->discovery && !pool_adopt_hosts(self, fleet->hosts, fleet->host_count)) ||
         !export_number("ROUNDEL_MIN_RANKS", fleet->plan->fewest) ||
         uv_timer_init(loop, &self->timer) != 0 ||
         uv_timer_start(&self->timer, review, 0, REVIEW_MILLISECONDS) != 0))
        status = fail_no_memory(&fault);
    if (status != ROUNDEL_OK)
        pool_end(self, EXIT_FAILURE, fault.message);
}

void pool_free(pool *self)
{
    for (size_t i = 0; i < self->hands.count; i++)
        free(self->hands.items[i]);
    free(self->hands.items);
    free(self->sites.items);
    discovery_free(&self->discovery);
}
