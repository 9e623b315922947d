#include "player.h"

#include <stdio.h>

#include "audit.h"

player *player_new(uint64_t seed)
{
    player *self = heap_take(1, sizeof *self);
    script *script = &self->script;
    dice dice = {seed};

    script_draw(script, &dice);
    cluster_open(&self->cluster, script->topology, dice, script->conditions, script->tuning);
    for (int rank = 0; rank < script->topology.size; rank++)
        self->actors[rank].tickets =
            heap_take((size_t)script->unit_count * MAX_GROUP, sizeof(ticket));
    self->ending_time = INT64_MAX;
    return self;
}

void player_free(player *self)
{
    for (int rank = 0; rank < self->script.topology.size; rank++)
        heap_return(self->actors[rank].tickets);
    for (int i = 0; i < MAX_TENSORS; i++) {
        heap_return(self->reduced[i][0].data);
        heap_return(self->reduced[i][1].data);
    }
    cluster_free(&self->cluster);
    heap_return(self);
}

static void *provide(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                     void *user)
{
    ticket *own = user;

    (void)shape;
    (void)dimensions;
    own->buffers.results[result] = (block){heap_take(bytes, 1), bytes};
    return own->buffers.results[result].data;
}

/* The buffers go at once, so that a sanitizer sees any later use. */
static void on_completed(roundel_status status, const char *message, void *user)
{
    ticket *own = user;
    player *self = own->player;
    actor *actor = &self->actors[own->rank];
    const unit *unit = &self->script.units[own->unit];
    int index = (int)(own - actor->tickets);

    audit_completion(own, status, message);
    own->completed = true;
    own->status = status;
    actor->pending--;
    actor->discouraged |= status != unit->expected;
    if (status == ROUNDEL_OK) {
        actor->history[actor->history_length++] = index;
        own->wrong =
            !buffers_are_right(&own->buffers, &self->script, unit, &unit->tensors[own->position],
                               own->rank, self->reduced[index]);
    }
    buffers_free(&own->buffers);
}

static void on_farewell(roundel_status status, const char *message, void *user)
{
    (void)status;
    (void)message;
    ((actor *)user)->farewells++;
}

static void submit_operations(player *self, int rank, const unit *unit, ticket *tickets)
{
    roundel_op ops[MAX_GROUP];
    char names[MAX_GROUP][2 * sizeof unit->name];

    for (int i = 0; i < unit->length; i++) {
        (void)snprintf(names[i], sizeof names[i], "%s.%d", unit->name, i);
        ops[i] = buffers_prepare(&tickets[i].buffers, unit, &unit->tensors[i], rank);
        ops[i].name = unit->name[0] != '\0' ? names[i] : NULL;
        ops[i].process_set = self->actors[rank].set_ids[unit->set];
        ops[i].allocate = collective_traits_of(ops[i].collective)->reshapes ? provide : NULL;
        ops[i].callback = on_completed;
        ops[i].user = &tickets[i];
    }
    node_submit(self->cluster.nodes[rank], ops, unit->length);
}

static void submit(player *self, int rank, int index)
{
    actor *actor = &self->actors[rank];
    node *node = self->cluster.nodes[rank];
    const unit *unit = &self->script.units[index];
    const rank_list *set = &self->script.sets[unit->set];
    ticket *tickets = &actor->tickets[(size_t)index * MAX_GROUP];

    for (int i = 0; i < unit->length; i++)
        tickets[i] =
            (ticket){.player = self, .rank = rank, .unit = index, .position = i, .submitted = true};
    actor->pending += unit->length;

    if (unit_op(unit)->collective == COLLECTIVE_ADD_SET)
        node_add_set(node, set->ranks, set->count, &actor->set_ids[unit->set], on_completed,
                     tickets);
    else if (unit_op(unit)->collective == COLLECTIVE_REMOVE_SET)
        node_remove_set(node, actor->set_ids[unit->set], on_completed, tickets);
    else
        submit_operations(self, rank, unit, tickets);
}

static bool keeps_its_order(const unit *self)
{
    return self->name[0] == '\0' || unit_op(self)->ordered;
}

/* Each rank has its own order, as far as the rules allow. A join comes last. */
static void begin_round(player *self, int rank)
{
    const script *script = &self->script;
    actor *actor = &self->actors[rank];
    int first = script->round_starts[actor->next_round];
    int end = script->round_starts[++actor->next_round];
    int fixed[MAX_UNITS_A_ROUND] = {0};
    int fixed_count = 0;

    for (int i = end - 1; i >= first; i--) {
        if (!unit_is_submitted_by(&script->units[i], rank))
            continue;
        actor->agenda[actor->agenda_length++] = i;
        if (keeps_its_order(&script->units[i]))
            fixed[fixed_count++] = i;
    }

    bool joins = fixed_count > 0 && unit_op(&script->units[fixed[0]])->collective == ROUNDEL_JOIN;
    shuffle(&self->cluster.dice, actor->agenda + joins, actor->agenda_length - joins);
    for (int i = actor->agenda_length - 1; i >= 0 && fixed_count > 0; i--) {
        if (keeps_its_order(&script->units[actor->agenda[i]]))
            actor->agenda[i] = fixed[--fixed_count];
    }
}

static bool has_agenda(player *self, int rank)
{
    actor *actor = &self->actors[rank];

    while (actor->agenda_length == 0 && actor->pending == 0 && !actor->discouraged &&
           actor->next_round < self->script.round_count)
        begin_round(self, rank);
    return actor->agenda_length > 0 && !actor->stopped;
}

/* Wakes the rank after a pause that may outlast several hops, and returns the time. */
static int64_t wake_after_pause(player *self, int rank)
{
    cluster *cluster = &self->cluster;
    int pause = roll_magnitude(&cluster->dice, self->script.conditions.delay_bits + 5);

    timeline_wake(&cluster->timeline, rank, cluster->timeline.now + pause);
    return cluster->timeline.now + pause;
}

static void leave(player *self, int rank)
{
    actor *actor = &self->actors[rank];

    if (!actor->left)
        node_leave(self->cluster.nodes[rank], on_farewell, actor);
    actor->left = actor->stopped = true;
}

static bool ending_is_due(const player *self, int rank)
{
    return rank == self->script.victim && self->cluster.timeline.now >= self->ending_time &&
           !self->ending_happened;
}

static void meet_ending(player *self, int rank)
{
    self->ending_happened = true;
    self->actors[rank].stopped = true;
    if (self->script.ending == EARLY_SHUTDOWN) {
        leave(self, rank);
        return;
    }
    network_cut(&self->cluster.network, rank);
    node_abandon(self->cluster.nodes[rank]);
}

static void act(void *state, int rank)
{
    player *self = state;
    const script *script = &self->script;
    actor *actor = &self->actors[rank];
    int64_t now = self->cluster.timeline.now;

    self->control_messages = network_traffic(&self->cluster.network, rank)->control_messages;
    if (ending_is_due(self, rank) && script->ending != CRASH_IN_MID_SPEECH)
        meet_ending(self, rank);
    while (now >= actor->next_submit && has_agenda(self, rank)) {
        submit(self, rank, actor->agenda[--actor->agenda_length]);
        if (one_in(&self->cluster.dice, 2))
            actor->next_submit = wake_after_pause(self, rank);
        if (++self->submits == script->submits_before_ending && script->ending != RUNS_TO_THE_END)
            self->ending_time = wake_after_pause(self, script->victim);
    }
}

static void watch(void *state, int rank)
{
    player *self = state;

    node_each_running(self->cluster.nodes[rank], audit_start);
    if (ending_is_due(self, rank) && self->script.ending == CRASH_IN_MID_SPEECH &&
        network_traffic(&self->cluster.network, rank)->control_messages > self->control_messages)
        meet_ending(self, rank);
}

void player_play(player *self)
{
    cluster_run(&self->cluster, (program){.before_turn = act, .after_turn = watch, .state = self});
}

void player_leave(player *self)
{
    for (int rank = 0; rank < self->script.topology.size; rank++)
        leave(self, rank);
    player_play(self);
}
