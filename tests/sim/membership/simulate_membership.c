/* Usage: simulate_membership FIRST_SEED [COUNT]
 *
 * Each seed is an elastic job that meets faults between any two of its letters. All check that
 * every committed step follows from the one before, which fails if two jobs go on or a step is
 * lost. Those whose faults the rules promise to survive also check that the job does go on. */
#include <stdio.h>
#include <stdlib.h>

#include "world.h"

typedef enum plot {
    /* Crashes that spare one rank with the state. */
    CRASHES,
    /* One freeze or partition, of fewer than half. */
    MINORITY,
    /* Anything. */
    CHAOS,
    /* A rank is cut off, all the others are replaced, and it then comes back. */
    REPLACEMENT,
    PLOT_COUNT
} plot;

static const double start_seconds = 1;
static const double settling_seconds = 12;

static struct {
    plot plot;
    int faults_left;
    /* A fault comes at one in so many letters. */
    int rarity;
    int spared;
    double heals_at;
} story;

static process *anyone(world *self)
{
    return &self->processes[roll(&self->dice, self->count)];
}

static void crash(world *self, process *victim)
{
    if (victim == &self->processes[story.spared] && story.plot != CHAOS)
        return;
    victim->is_alive = false;
    if (!one_in(&self->dice, 3))
        world_spawn(self);
}

static void cut_off(world *self, process *victim, double seconds)
{
    if (one_in(&self->dice, 2)) {
        victim->frozen_until = MAX(victim->frozen_until, self->now + seconds);
    } else {
        victim->side = 1 + roll(&self->dice, 2);
        story.heals_at = MAX(story.heals_at, self->now + seconds);
    }
}

static void strike(world *self, process *victim)
{
    double seconds = roll_magnitude(&self->dice, 13) * 1e-3;
    int kind = story.plot == CHAOS ? roll(&self->dice, 5) : 0;

    story.faults_left--;
    if (kind <= 1)
        crash(self, victim);
    else if (kind == 2)
        victim->council->stance.is_leaving |= victim->council->state == COUNCIL_RUNNING;
    for (int left = kind > 2 ? 1 + roll(&self->dice, 3) : 0; left > 0;
         left--, victim = anyone(self))
        cut_off(self, victim, seconds);
}

static void before_letter(world *self, int sender)
{
    if (self->now > start_seconds && story.faults_left > 0 && one_in(&self->dice, story.rarity))
        strike(self, one_in(&self->dice, 2) ? &self->processes[sender] : anyone(self));
}

static void pass(world *self, double seconds)
{
    for (double end = self->now + seconds; self->now < end;) {
        for (int i = 0; i < self->count && self->now >= story.heals_at; i++)
            self->processes[i].side = 0;
        if (self->now > start_seconds && story.faults_left > 0 && one_in(&self->dice, 40))
            strike(self, anyone(self));
        world_step(self);
    }
}

static void replace_all_others(world *self, int founders)
{
    process *outcast = &self->processes[story.spared];

    cut_off(self, outcast, 1000);
    for (int i = 0; i < founders; i++) {
        world_spawn(self);
        pass(self, roll_magnitude(&self->dice, 12) * 1e-3);
    }
    for (int i = 0; i < founders; i++) {
        self->processes[i].is_alive = i == story.spared;
        pass(self, roll_magnitude(&self->dice, 9) * 1e-3);
    }
    outcast->frozen_until = story.heals_at = 0;
}

static bool goes_on(world *self)
{
    double since = self->now;

    while (self->acknowledged_at <= since && self->now < since + settling_seconds)
        pass(self, 0.1);
    return self->acknowledged_at > since;
}

static void tell(world *self, int founders)
{
    switch (story.plot) {
    case MINORITY:
        for (int i = 0; i < (founders - 1) / 2; i++)
            cut_off(self, anyone(self), 1000);
        break;
    case REPLACEMENT:
        replace_all_others(self, founders);
        break;
    default:
        story.faults_left =
            story.plot == CRASHES ? 1 + roll(&self->dice, founders) : 1 + roll(&self->dice, 12);
        strike(self, anyone(self));
        pass(self, story.plot == CRASHES ? 0.2 : 6);
        story.faults_left = 0;
    }
}

/* Returns whether the job went on. */
static bool play(uint64_t seed)
{
    world self = {seed, {seed}, .before_letter = before_letter};
    int founders = 1 + roll(&self.dice, 7);

    story.plot = (plot)roll(&self.dice, PLOT_COUNT);
    story.rarity = 2 << roll(&self.dice, 6);
    story.spared = roll(&self.dice, founders);
    story.heals_at = 0;
    story.faults_left = 0;
    if (!array_push(&self.commits, (commit){0}))
        world_fail(&self, "memory ran out");
    for (int i = 0; i < founders; i++)
        world_spawn(&self);
    pass(&self, start_seconds);
    if (!goes_on(&self) || self.processes[story.spared].saved == 0)
        world_fail(&self, "the job has not started");

    if (story.plot == CHAOS || story.plot == REPLACEMENT)
        self.mishaps = roll(&self.dice, 3) * 6;
    tell(&self, founders);
    self.mishaps = 0;

    bool has_gone_on = goes_on(&self);
    if (!has_gone_on && story.plot < CHAOS)
        world_fail(&self, "the job has not recovered");
    pass(&self, 2);
    if (self.has_gone_back && story.plot < CHAOS)
        world_fail(&self, "a committed step was lost");
    world_free(&self);
    return has_gone_on;
}

int main(int argc, char **argv)
{
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    uint64_t survivors = 0;

    for (uint64_t seed = first; seed < first + count; seed++)
        survivors += play(seed);
    printf("%llu seeds passed, and in %llu the job went on\n", (unsigned long long)count,
           (unsigned long long)survivors);
    return 0;
}
