/* What the pool makes of a worker's end. */
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "clock.h"
#include "macros.h"
#include "parts.h"
#include "run/signals.h"

enum {
    /* Longer than a newcomer takes to find that there is no job, so the last of them can go. */
    PAUSE_SECONDS = 5,
    /* A failure this close to the first worker's finish may have come after the last commit. */
    ENDGAME_SECONDS = 10
};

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
        pool_end(self, status, "that is more failures than --reset-limit allows");
}

static void end_if_deserted(pool *self, int status)
{
    if (self->fleet->is_recalled || has_anyone_left(self))
        return;
    if (self->finished_at > 0)
        pool_end(self, self->late_status,
                 self->late_status != 0
                     ? "a worker failed as the job ended, so its last work may be undone"
                     : NULL);
    else
        pool_end(self, status, "no worker is left, so the job is over");
}

void pool_note_trouble(hand *worker, int status, const char *message)
{
    pool *self = worker->pool;

    if (worker->is_over || self->fleet->is_recalled)
        return;
    worker->is_over = true;
    if (!self->is_founded && !worker->remote) {
        pool_end(self, status, message);
        return;
    }
    console_say(self->fleet->out, "%s", message);
    note_failure(self, worker, status);
    end_if_deserted(self, status);
}

hand *pool_hand_numbered(const pool *self, int number)
{
    for (size_t i = 0; i < self->hands.count; i++) {
        if (!self->hands.items[i]->is_over && self->hands.items[i]->seat.rank == number)
            return self->hands.items[i];
    }
    return NULL;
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

/* One that was hired in case a straggler needed company may just have found the job over. */
static void note_bad_end(pool *self, const hand *worker, int wait_status)
{
    if (self->finished_at > 0 && worker->began > self->finished_at)
        return;
    if (spoils_the_end(self, wait_status))
        self->late_status = ending_exit_status(wait_status);
    self->failed_at = clock_now();
    self->is_mended = false;
}

static void note_finish(pool *self, const hand *worker)
{
    self->is_mended |= worker->began > self->failed_at;
    if (self->finished_at > 0)
        return;
    self->finished_at = clock_now();
    if (self->finished_at > self->failed_at + ENDGAME_SECONDS)
        self->late_status = 0;
}

void pool_note_exit(pool *self, int number, int wait_status)
{
    hand *worker = pool_hand_numbered(self, number);
    bool has_left = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ROUNDEL_EXIT_DISMISSED;
    bool is_terminated = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGTERM;
    int status = EXIT_FAILURE;

    if (!worker || self->fleet->is_recalled)
        return;
    worker->is_over = true;
    if (hand_is_written_off(worker)) {
        console_say(self->fleet->out,
                    "killed worker %d (%s), which was frozen while the job finished without it",
                    number, worker->host.name);
    } else if (has_left || (worker->has_notice && (wait_status == 0 || is_terminated))) {
        if (self->finished_at == 0)
            console_say(self->fleet->out, "worker %d (%s) has left", number, worker->host.name);
        if (!worker->has_notice)
            pause_hiring(self, worker);
    } else if (wait_status == 0) {
        note_finish(self, worker);
    } else {
        console_say(self->fleet->out, "worker %d (%s) %s", number, worker->host.name,
                    ending_describe(wait_status).string);
        status = ending_exit_status(wait_status);
        note_bad_end(self, worker, wait_status);
        note_failure(self, worker, status);
    }
    end_if_deserted(self, status);
}

/* A kill in the last operation lets some finish, and the rest need company to do it again. */
bool pool_is_in_doubt(const pool *self, double now)
{
    return self->failed_at > 0 && self->late_status == 0 && !self->is_mended &&
           now < self->failed_at + ENDGAME_SECONDS &&
           pool_count(self, ANY_SITE) < self->fleet->plan->fewest;
}
