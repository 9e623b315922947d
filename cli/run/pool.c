/* Which hosts the pool may use, and what it makes of a worker's end. */
#include "pool.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/wait.h>

#include "clock.h"
#include "macros.h"
#include "signals.h"
#include "text.h"

enum {
    REVIEW_MILLISECONDS = 50,
    DISCOVERY_SECONDS = 1,
    /* A worker that has lasted so long clears its host's record. */
    PROBATION_SECONDS = 60,
    /* Longer than a newcomer takes to find that there is no job, so that the last of them can go.
     */
    PAUSE_SECONDS = 5,
    REMINDER_SECONDS = 30,
    /* A failure this close to the first worker's finish may have come after the last commit. */
    ENDGAME_SECONDS = 10
};

static void end(pool *self, int status, const char *message)
{
    self->fleet->is_recalled = true;
    self->on_end(self->fleet->audience.user, status, message);
}

/* Hosts */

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
        squad_signal_rank(&self->fleet->here, worker->seat.rank, SIGTERM);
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

static bool adopt_hosts(pool *self, const host *hosts, size_t count)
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
        end(self, EXIT_FAILURE, fault->message);
    else if (status != ROUNDEL_OK && !self->has_complained)
        console_say(self->fleet->out, "%s; keeping the hosts that it gave before", fault->message);
    self->has_complained = status != ROUNDEL_OK;
    self->next_discovery = clock_now() + DISCOVERY_SECONDS;
}

void pool_note_child(pool *self, pid_t id, int wait_status)
{
    host_list found = {0};
    roundel_fault fault;

    if (id != self->discovery.id)
        return;

    roundel_status status = discovery_conclude(&self->discovery, wait_status, &found, &fault);
    if (!self->fleet->is_recalled) {
        if (status == ROUNDEL_OK && !adopt_hosts(self, found.items, found.count))
            status = fail_no_memory(&fault);
        note_discovery(self, status, &fault);
    }
    free(found.items);
}

/* Workers */

/* Ranks that fail together are one failure of their host. */
static void rest(pool *self, const hand *worker)
{
    const double *cooldown = self->fleet->plan->cooldown;
    site *site = &self->sites.items[worker->site];
    double now = clock_now();

    if (now < site->resting_until)
        return;
    if (worker->is_started && now - worker->began > PROBATION_SECONDS)
        site->failures = 0;

    double seconds = MIN(ldexp(cooldown[0], MIN(site->failures, 64)), cooldown[1]);
    site->resting_until = now + seconds;
    if (site->failures++ > 0 && seconds >= 1)
        console_say(self->fleet->out,
                    "%s has failed %d times in a row, and gets no new worker for %g s",
                    site->host.name, site->failures, seconds);
}

/* Workers that were yet to start would find no job. */
static bool has_anyone_left(const pool *self)
{
    for (size_t i = 0; i < self->hands.count; i++) {
        const hand *each = self->hands.items[i];

        if (!each->is_over && (each->is_started || !each->is_late))
            return true;
    }
    return !self->is_founded;
}

static void note_failure(pool *self, const hand *worker, int status)
{
    int limit = self->fleet->plan->failure_limit;

    rest(self, worker);
    if (limit > 0 && ++self->failures >= limit)
        end(self, status, "that is more failures than --reset-limit allows");
}

static void end_if_deserted(pool *self, int status)
{
    if (self->fleet->is_recalled || has_anyone_left(self))
        return;
    if (self->finished_at > 0)
        end(self, self->late_status,
            self->late_status != 0
                ? "a worker failed as the job ended, so its last work may be undone"
                : NULL);
    else
        end(self, status, "no worker is left, so the job is over");
}

void pool_note_trouble(hand *worker, int status, const char *message)
{
    pool *self = worker->pool;

    if (worker->is_over || self->fleet->is_recalled)
        return;
    worker->is_over = true;
    if (!self->is_founded && !worker->remote) {
        end(self, status, message);
        return;
    }
    console_say(self->fleet->out, "%s", message);
    note_failure(self, worker, status);
    end_if_deserted(self, status);
}

static hand *hand_numbered(const pool *self, int number)
{
    for (size_t i = 0; i < self->hands.count; i++) {
        if (!self->hands.items[i]->is_over && self->hands.items[i]->seat.rank == number)
            return self->hands.items[i];
    }
    return NULL;
}

/* Returns the exit status that a shell would give. */
static int announce_failure(const pool *self, const hand *worker, int wait_status)
{
    if (WIFEXITED(wait_status)) {
        console_say(self->fleet->out, "worker %d (%s) exited with status %d", worker->seat.rank,
                    worker->host.name, WEXITSTATUS(wait_status));
        return WEXITSTATUS(wait_status);
    }
    console_say(self->fleet->out, "worker %d (%s) was killed by %s", worker->seat.rank,
                worker->host.name, signal_describe(WTERMSIG(wait_status)).string);
    return EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

/* A young newcomer may have left because the job is gone. Any others then take as long to find that
 * out, and until they have, each would look like a reason to hire more. */
static void pause_hiring(pool *self, const hand *gone)
{
    double age = clock_now() - gone->began;
    double doubt = gone->is_late && age < 2 * PROBATION_SECONDS ? age : 0;

    self->paused_until = MAX(self->paused_until, clock_now() + PAUSE_SECONDS + doubt);
}

/* Survivors make up for a machine's loss, but not for what a worker does after the training, such
 * as saving the model. */
static bool spoils_the_end(const pool *self, int wait_status)
{
    return WIFEXITED(wait_status) ||
           (WTERMSIG(wait_status) != SIGKILL && WTERMSIG(wait_status) != SIGTERM) ||
           (self->finished_at > 0 && clock_now() > self->finished_at + 1);
}

static void note_finish(pool *self)
{
    if (self->finished_at > 0)
        return;
    self->finished_at = clock_now();
    if (self->finished_at > self->failed_at + ENDGAME_SECONDS)
        self->late_status = 0;
}

void pool_note_exit(pool *self, int number, int wait_status)
{
    hand *worker = hand_numbered(self, number);
    bool has_left = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ROUNDEL_EXIT_DISMISSED;
    bool is_terminated = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGTERM;
    int status = EXIT_FAILURE;

    if (!worker || self->fleet->is_recalled)
        return;
    worker->is_over = true;
    if (has_left || (worker->has_notice && (wait_status == 0 || is_terminated))) {
        if (self->finished_at == 0)
            console_say(self->fleet->out, "worker %d (%s) has left", number, worker->host.name);
        if (!worker->has_notice)
            pause_hiring(self, worker);
    } else if (wait_status == 0) {
        note_finish(self);
    } else {
        status = announce_failure(self, worker, wait_status);
        self->late_status = spoils_the_end(self, wait_status) ? status : self->late_status;
        self->failed_at = clock_now();
        note_failure(self, worker, status);
    }
    end_if_deserted(self, status);
}

/* A kill in the last operation lets some finish, and the rest need company to do it again. */
static bool is_in_doubt(const pool *self, double now)
{
    return self->failed_at > 0 && self->late_status == 0 &&
           now < self->failed_at + ENDGAME_SECONDS &&
           pool_count(self, ANY_SITE) < self->fleet->plan->fewest;
}

static void review(uv_timer_t *timer)
{
    pool *self = timer->data;
    const job_plan *plan = self->fleet->plan;
    double now = clock_now();
    roundel_fault fault;

    if (self->fleet->is_recalled)
        return;
    if (self->finished_at > 0 && !is_in_doubt(self, now)) {
        if (now > self->finished_at + REMINDER_SECONDS && !self->has_said_who_is_left)
            console_say(self->fleet->out, "a worker has finished; waiting for the other %d",
                        pool_count(self, ANY_SITE));
        self->has_said_who_is_left = now > self->finished_at + REMINDER_SECONDS;
        return;
    }

    if (plan->discovery && now >= self->next_discovery &&
        discovery_poll(&self->discovery, self->fleet->here.file_limit, &fault) != ROUNDEL_OK)
        note_discovery(self, ROUNDEL_ERROR_SYSTEM, &fault);
    if (now >= self->paused_until)
        pool_hire(self);
    if (!self->is_founded && !self->fleet->is_recalled && now > self->began + plan->start_timeout) {
        fault_set(&fault, ROUNDEL_ERROR_TIMEOUT,
                  "the job has not had hosts for %d workers within the start timeout of %g s",
                  plan->first_size, plan->start_timeout);
        end(self, EXIT_FAILURE, fault.message);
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
        ((!fleet->plan->discovery && !adopt_hosts(self, fleet->hosts, fleet->host_count)) ||
         !export_number("ROUNDEL_MIN_RANKS", fleet->plan->fewest) ||
         uv_timer_init(loop, &self->timer) != 0 ||
         uv_timer_start(&self->timer, review, 0, REVIEW_MILLISECONDS) != 0))
        status = fail_no_memory(&fault);
    if (status != ROUNDEL_OK)
        end(self, EXIT_FAILURE, fault.message);
}

void pool_free(pool *self)
{
    for (size_t i = 0; i < self->hands.count; i++)
        free(self->hands.items[i]);
    free(self->hands.items);
    free(self->sites.items);
    discovery_free(&self->discovery);
}
