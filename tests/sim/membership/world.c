/* Processes, and the network between them. */
#include "world.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double step_seconds = 0.02;

/* They are too large to allocate for each seed. */
static council councils[MAX_PROCESSES];
static endpoint doors[MAX_PROCESSES];

void world_fail(const world *self, const char *what)
{
    printf("FAILED seed %llu: at %.2f s, %s\n", (unsigned long long)self->seed, self->now, what);
    exit(1);
}

static void enqueue(world *self, int from, int to, const letter *given)
{
    bool is_late = self->mishaps > 0 && one_in(&self->dice, self->mishaps);
    double delay = is_late ? roll(&self->dice, 1500) * 1e-3 : roll(&self->dice, 30) * 1e-3;
    letter *copy = given != NULL ? malloc(letter_bytes(given)) : NULL;

    if (copy != NULL)
        memcpy(copy, given, letter_bytes(given));
    if ((given != NULL && copy == NULL) ||
        !array_push(&self->packets, (packet){self->now + delay, from, to, copy}))
        world_fail(self, "memory ran out");
}

static void post(void *user, const endpoint *door, const letter *letter)
{
    world *self = user;
    int from = endpoint_port(&letter->from.door) - 1;
    int copies = self->mishaps > 0 && one_in(&self->dice, self->mishaps) ? roll(&self->dice, 3) : 1;

    self->before_letter(self, from);
    while (self->processes[from].is_alive && copies-- > 0)
        enqueue(self, from, endpoint_port(door) - 1, letter);
}

void world_spawn(world *self)
{
    if (self->count == MAX_PROCESSES)
        return;

    int index = self->count++;
    council *council = &councils[index];
    (void)endpoint_parse(&doors[index], "127.0.0.1", index + 1);
    council->own = (person){(uint64_t)index + 1, doors[index], index};
    council->timeout = TIMEOUT;
    council->patience = 6 * TIMEOUT;
    council->contacts = doors;
    council->contact_count = index;
    council->post = post;
    council->user = self;
    council->now = council->next_round = self->now;
    council->stance = (stance){0};
    council->members.job = council->members.epoch = 0;
    council->members.count = council->members.has_state = council->members.has_outcast = 0;
    council->applicant_count = council->rounds = 0;
    if (index == 0)
        council_found(council, 1);
    else
        council_apply(council);
    self->processes[index] =
        (process){council, true, .notices_at = INFINITY, .recovers_at = index == 0 ? 0.3 : INFINITY,
                  .forming_since = INFINITY};
}

/* False if it has to wait. A frozen process's kernel takes letters, and a dead one's refuses them.
 */
static bool deliver(world *self, packet arrived)
{
    process *to = &self->processes[arrived.to];

    if (to->side != self->processes[arrived.from].side)
        return true;
    if (!to->is_alive && arrived.letter != NULL)
        enqueue(self, arrived.to, arrived.from, NULL);
    if (!is_awake(self, to))
        return !to->is_alive;

    to->council->now = self->now;
    if (arrived.letter != NULL)
        council_hear(to->council, arrived.letter);
    else
        council_note_refusal(to->council, &doors[arrived.from]);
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
            free(each.letter);
        else
            self->packets.items[kept++] = each;
    }
    self->packets.count = kept;

    for (process *each = self->processes; each < self->processes + self->count; each++) {
        each->council->now = self->now;
        if (is_awake(self, each))
            (void)council_tick(each->council, each->group != 0 && self->now < each->notices_at);
    }
    trainers_step(self);
}

void world_free(world *self)
{
    for (size_t i = 0; i < self->packets.count; i++)
        free(self->packets.items[i].letter);
    free(self->packets.items);
    free(self->commits.items);
}
