/* Processes, and the network between them. */
#include "world.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "membership/creation.h"

enum {
    SHARED_PORT = 1000
};

static const double step_seconds = 0.02;

/* They are too large to allocate for each seed. */
static consensus states[MAX_PROCESSES];
static endpoint addresses[MAX_PROCESSES];
static endpoint_list contacts[MAX_PROCESSES];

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

/* The process that gets a message, or -1. Any that listens on a host's shared port may. */
static int find_receiver(world *self, const endpoint *address)
{
    int chosen = -1;
    int seen = 0;

    if (endpoint_port(address) != SHARED_PORT)
        return endpoint_port(address) - 1;
    for (int i = 0; i < self->count; i++) {
        const consensus *each = &states[i];
        bool listens =
            each->status.has_been_member || each->is_creator || self->now > each->last_answer + 3;

        if (self->processes[i].is_alive && listens && endpoint_same_host(&addresses[i], address) &&
            one_in(&self->rng, ++seen))
            chosen = i;
    }
    return chosen;
}

static void send_message(void *user, const endpoint *address, const membership_message *message)
{
    world *self = user;
    int from = endpoint_port(&message->from.address) - 1;
    int copies = self->unreliability > 0 && one_in(&self->rng, self->unreliability)
                     ? rng_below(&self->rng, 3)
                     : 1;

    self->before_message(self, from);
    for (int to = find_receiver(self, address);
         to >= 0 && self->processes[from].is_alive && copies > 0; copies--)
        enqueue(self, from, to, message);
}

static endpoint address_on(int host, int port)
{
    endpoint address = endpoint_at_port(endpoint_loopback(), port);

    address.address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + (uint32_t)host);
    return address;
}

static void spawn(world *self, int host, node own)
{
    int index = self->count++;
    consensus *consensus = &states[index];

    own.id = (uint64_t)index + 1;
    own.address = addresses[index] = address_on(host, index + 1);
    consensus->own = own;
    consensus->timeout = TIMEOUT;
    consensus->ready_timeout = 6 * TIMEOUT;
    consensus->contacts = &contacts[index];
    consensus->is_creator = own.launch_rank == 0;
    consensus->send = send_message;
    consensus->user = self;
    consensus->now = consensus->next_round = consensus->next_announcement = self->now;
    consensus->status = (member_status){0};
    memset(&consensus->members, 0, offsetof(membership, nodes));
    consensus->joiners.count = consensus->rounds = 0;
    consensus->announcements = 0;
    consensus_join(consensus);
    self->processes[index] = (process){consensus,
                                       true,
                                       self->now,
                                       .notices_at = INFINITY,
                                       .recovers_at = INFINITY,
                                       .forming_since = INFINITY};
}

void world_spawn(world *self)
{
    if (self->count == MAX_PROCESSES)
        return;

    endpoint_list *known = &contacts[self->count];
    known->count = MIN(self->count, MAX_ENDPOINTS);
    memcpy(known->items, addresses, sizeof known->items);
    spawn(self, self->count, (node){.launch_rank = self->count});
}

void world_spawn_in_slot(world *self, int launch_rank)
{
    if (self->count == MAX_PROCESSES)
        return;
    contacts[self->count] = (endpoint_list){{address_on(0, SHARED_PORT)}, 1};
    spawn(self, launch_rank % self->host_count,
          (node){.launch_rank = launch_rank, .launch_size = self->first_size});
}

static void create_job_if_due(const world *self, const process *own)
{
    consensus *consensus = own->consensus;
    creation_rules rules = {self->first_size, 1, own->started_at, self->host_count == 0,
                            own->started_at - 0.5};

    if (consensus->is_creator && creation_is_due(consensus, &rules))
        consensus_create_job(consensus, consensus->own.id);
}

/* False if it has to wait. A frozen process's kernel takes messages, and a dead one's refuses them.
 */
static bool deliver(world *self, packet arrived)
{
    process *to = &self->processes[arrived.to];
    bool is_cut_off = to->side != self->processes[arrived.from].side;

    if (is_cut_off && self->refuses && arrived.message != NULL)
        enqueue(self, arrived.to, arrived.from, NULL);
    if (is_cut_off && (arrived.message != NULL || !self->refuses))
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

/* One that died before it heard that it was a member has not been watched. */
static void report_exits(const world *self, const process *watcher)
{
    consensus *own = watcher->consensus;

    for (int rank = 0; consensus_watches_exits(own) && rank < own->members.count; rank++) {
        const process *other = &self->processes[own->members.nodes[rank].id - 1];

        if (!other->is_alive && other->side == watcher->side && !own->peers[rank].is_dead &&
            other->consensus->status.has_been_member)
            consensus_note_exit(own, rank);
    }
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
        if (!is_awake(self, each))
            continue;
        create_job_if_due(self, each);
        report_exits(self, each);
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
