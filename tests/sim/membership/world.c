/* Processes, and the network between them. */
#include "world.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double step_seconds = 0.02;

/* They are too large to allocate for each seed. */
static consensus states[MAX_PROCESSES];
static endpoint addresses[MAX_PROCESSES];

void world_fail(const world *self, const char *what)
{
    printf("FAILED seed %llu: at %.2f s, %s\n", (unsigned long long)self->seed, self->now, what);
    exit(1);
}

static void enqueue(world *self, int from, int to, const membership_message *given)
{
    bool is_late = self->unreliability > 0 && one_in(&self->rng, self->unreliability);
    double delay = is_late ? rng_below(&self->rng, 1500) * 1e-3 : rng_below(&self->rng, 30) * 1e-3;
    membership_message *copy = given != NULL ? malloc(membership_message_bytes(given)) : NULL;

    if (copy != NULL)
        memcpy(copy, given, membership_message_bytes(given));
    if ((given != NULL && copy == NULL) ||
        !array_push(&self->packets, (packet){self->now + delay, from, to, copy}))
        world_fail(self, "memory ran out");
}

static void send_message(void *user, const endpoint *address, const membership_message *message)
{
    world *self = user;
    int from = endpoint_port(&message->from.address) - 1;
    int copies = self->unreliability > 0 && one_in(&self->rng, self->unreliability)
                     ? rng_below(&self->rng, 3)
                     : 1;

    self->before_message(self, from);
    while (self->processes[from].is_alive && copies-- > 0)
        enqueue(self, from, endpoint_port(address) - 1, message);
}

void world_spawn(world *self)
{
    if (self->count == MAX_PROCESSES)
        return;

    int index = self->count++;
    consensus *consensus = &states[index];
    (void)endpoint_parse(&addresses[index], "127.0.0.1", index + 1);
    consensus->own = (node){(uint64_t)index + 1, addresses[index], index};
    consensus->timeout = TIMEOUT;
    consensus->ready_timeout = 6 * TIMEOUT;
    consensus->contacts = addresses;
    consensus->contact_count = index;
    consensus->send = send_message;
    consensus->user = self;
    consensus->now = consensus->next_round = self->now;
    consensus->status = (member_status){0};
    consensus->members.job = consensus->members.epoch = 0;
    consensus->members.count = consensus->members.has_state = consensus->members.has_evicted = 0;
    consensus->joiners.count = consensus->rounds = 0;
    if (index == 0)
        consensus_create_job(consensus, 1);
    else
        consensus_join(consensus);
    self->processes[index] =
        (process){consensus, true, .notices_at = INFINITY,
                  .recovers_at = index == 0 ? 0.3 : INFINITY, .forming_since = INFINITY};
}

/* False if it has to wait. A frozen process's kernel takes messages, and a dead one's refuses them.
 */
static bool deliver(world *self, packet arrived)
{
    process *to = &self->processes[arrived.to];

    if (to->side != self->processes[arrived.from].side)
        return true;
    if (!to->is_alive && arrived.message != NULL)
        enqueue(self, arrived.to, arrived.from, NULL);
    if (!is_awake(self, to))
        return !to->is_alive;

    to->consensus->now = self->now;
    if (arrived.message != NULL)
        consensus_receive(to->consensus, arrived.message);
    else
        consensus_note_refusal(to->consensus, &addresses[arrived.from]);
    return true;
}

void world_step(world *self)
{
    size_t due = self->packets.count;
    size_t kept = 0;

    self->now += step_seconds;
    for (size_t i = 0; i < self->packets.count; i++) {
        packet each = self->packets.items[i];

        if (i < due && each.arrival <= self->now && deliver(self, each))
            free(each.message);
        else
            self->packets.items[kept++] = each;
    }
    self->packets.count = kept;

    for (process *each = self->processes; each < self->processes + self->count; each++) {
        each->consensus->now = self->now;
        if (is_awake(self, each))
            (void)consensus_tick(each->consensus, each->group != 0 && self->now < each->notices_at);
    }
    trainers_step(self);
}

void world_free(world *self)
{
    for (size_t i = 0; i < self->packets.count; i++)
        free(self->packets.items[i].message);
    free(self->packets.items);
    free(self->commits.items);
}
