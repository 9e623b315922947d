/* Usage: simulate_membership FIRST_SEED [COUNT]
 *
 * Each seed is an elastic job that meets faults between any two of its messages. All check that
 * every committed step follows from the one before, which fails if two jobs go on or a step is
 * lost. Those whose faults the rules promise to survive also check that the job does go on. */
#include <stdio.h>
#include <stdlib.h>

#include "world.h"

typedef enum scenario {
    /* Crashes that spare one rank with the state. */
    CRASHES,
    /* One freeze or partition, of fewer than half. */
    MINORITY,
    /* The same crashes, after each of which the process is restarted in its slot. */
    RESTARTS,
    /* Anything. */
    CHAOS,
    /* A rank is cut off, all the others are replaced, and it then comes back. */
    REPLACEMENT,
    SCENARIO_COUNT
} scenario;

static const double start_seconds = 1.5;
static const double settling_seconds = 12;

static struct {
    scenario scenario;
    int faults_left;
    /* A fault comes at one in so many messages. */
    int rarity;
    int spared;
    double heals_at;
    /* By process: when its slot is filled again, or 0. */
    double restarts_at[MAX_PROCESSES];
} plan;

static process *anyone(world *self)
{
    return &self->processes[rng_below(&self->rng, self->count)];
}

static void crash(world *self, process *victim)
{
    if (victim == &self->processes[plan.spared] && plan.scenario != CHAOS)
        return;
    if (plan.scenario == RESTARTS && victim->is_alive)
        plan.restarts_at[victim - self->processes] =
            self->now + rng_magnitude(&self->rng, 13) * 1e-3;
    else if (plan.scenario != RESTARTS && !one_in(&self->rng, 3))
        world_spawn(self);
    victim->is_alive = false;
}

static void cut_off(world *self, process *victim, double seconds)
{
    if (one_in(&self->rng, 2)) {
        victim->frozen_until = MAX(victim->frozen_until, self->now + seconds);
    } else {
        victim->side = 1 + rng_below(&self->rng, 2);
        plan.heals_at = MAX(plan.heals_at, self->now + seconds);
    }
}

static void inject_fault(world *self, process *victim)
{
    double seconds = rng_magnitude(&self->rng, 13) * 1e-3;
    int kind = plan.scenario == CHAOS ? rng_below(&self->rng, 5) : 0;

    plan.faults_left--;
    if (kind <= 1)
        crash(self, victim);
    else if (kind == 2)
        victim->consensus->status.is_leaving |= victim->consensus->state == CONSENSUS_RUNNING;
    for (int left = kind > 2 ? 1 + rng_below(&self->rng, 3) : 0; left > 0;
         left--, victim = anyone(self))
        cut_off(self, victim, seconds);
}

static void before_message(world *self, int sender)
{
    if (self->now > start_seconds && plan.faults_left > 0 && one_in(&self->rng, plan.rarity))
        inject_fault(self, one_in(&self->rng, 2) ? &self->processes[sender] : anyone(self));
}

static void pass(world *self, double seconds)
{
    for (double end = self->now + seconds; self->now < end;) {
        for (int i = 0; i < self->count && self->now >= plan.heals_at; i++)
            self->processes[i].side = 0;
        for (int i = 0; i < self->count; i++) {
            if (plan.restarts_at[i] > 0 && self->now >= plan.restarts_at[i]) {
                plan.restarts_at[i] = 0;
                world_spawn_in_slot(self, self->processes[i].consensus->own.launch_rank);
            }
        }
        if (self->now > start_seconds && plan.faults_left > 0 && one_in(&self->rng, 40))
            inject_fault(self, anyone(self));
        world_step(self);
    }
}

static void replace_all_others(world *self, int first_size)
{
    process *evicted = &self->processes[plan.spared];

    cut_off(self, evicted, 1000);
    for (int i = 0; i < first_size; i++) {
        world_spawn(self);
        pass(self, rng_magnitude(&self->rng, 12) * 1e-3);
    }
    for (int i = 0; i < first_size; i++) {
        self->processes[i].is_alive = i == plan.spared;
        pass(self, rng_magnitude(&self->rng, 9) * 1e-3);
    }
    evicted->frozen_until = plan.heals_at = 0;
}

static bool goes_on(world *self)
{
    double since = self->now;

    while (self->acknowledged_at <= since && self->now < since + settling_seconds)
        pass(self, 0.1);
    return self->acknowledged_at > since;
}

static bool fills_every_slot(world *self)
{
    const consensus *spared = self->processes[plan.spared].consensus;
    double deadline = self->now + 3 * settling_seconds;

    while (self->now < deadline) {
        if (goes_on(self) && spared->status.is_healthy && spared->members.count == self->first_size)
            return true;
    }
    return false;
}

/* Crashes that follow each other can outlast a minority's lease, which the rules allow for. */
static bool lacks_quorum(const world *self)
{
    const consensus *spared = self->processes[plan.spared].consensus;
    int alive = 0;

    for (int rank = 0; rank < spared->members.count; rank++)
        alive += self->processes[spared->members.nodes[rank].id - 1].is_alive;
    return 2 * alive <= spared->members.count;
}

static void run_scenario(world *self, int first_size)
{
    switch (plan.scenario) {
    case MINORITY:
        for (int i = 0; i < (first_size - 1) / 2; i++)
            cut_off(self, anyone(self), 1000);
        break;
    case RESTARTS:
        plan.faults_left = 1 + rng_below(&self->rng, 12);
        pass(self, 10);
        plan.faults_left = 0;
        if (!fills_every_slot(self) && !lacks_quorum(self))
            world_fail(self, "a restarted process has not rejoined");
        break;
    case REPLACEMENT:
        replace_all_others(self, first_size);
        break;
    default:
        plan.faults_left = plan.scenario == CRASHES ? 1 + rng_below(&self->rng, first_size)
                                                    : 1 + rng_below(&self->rng, 12);
        inject_fault(self, anyone(self));
        pass(self, plan.scenario == CRASHES ? 0.2 : 6);
        plan.faults_left = 0;
    }
}

/* Returns whether the job went on. */
static bool run_seed(uint64_t seed)
{
    world self = {seed, {seed}, .before_message = before_message};
    int first_size = 1 + rng_below(&self.rng, 7);

    plan.scenario = (scenario)rng_below(&self.rng, SCENARIO_COUNT);
    plan.rarity = 2 << rng_below(&self.rng, 6);
    plan.spared = rng_below(&self.rng, first_size);
    plan.heals_at = 0;
    plan.faults_left = 0;
    memset(plan.restarts_at, 0, sizeof plan.restarts_at);
    self.first_size = first_size;
    self.refuses = one_in(&self.rng, 2);
    self.host_count = plan.scenario == RESTARTS ? 1 + rng_below(&self.rng, first_size) : 0;
    if (!array_push(&self.commits, (commit){0}))
        world_fail(&self, "memory ran out");
    for (int i = 0; i < first_size; i++) {
        if (self.host_count > 0)
            world_spawn_in_slot(&self, i);
        else
            world_spawn(&self);
    }
    pass(&self, start_seconds);
    if (!goes_on(&self) || self.processes[plan.spared].saved == 0)
        world_fail(&self, "the job has not started");

    if (plan.scenario == CHAOS || plan.scenario == REPLACEMENT)
        self.unreliability = rng_below(&self.rng, 3) * 6;
    run_scenario(&self, first_size);
    self.unreliability = 0;

    bool has_gone_on = goes_on(&self);
    if (!has_gone_on && plan.scenario < RESTARTS)
        world_fail(&self, "the job has not recovered");
    pass(&self, 2);
    if (self.has_gone_back && plan.scenario < CHAOS)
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
        survivors += run_seed(seed);
    printf("%llu seeds passed, and in %llu the job went on\n", (unsigned long long)count,
           (unsigned long long)survivors);
    return 0;
}
