#include "runner.h"

#include <stdio.h>

#include "verify.h"

runner *runner_new(uint64_t seed)
{
    runner *self = heap_take(1, sizeof *self);
    job_plan *job_plan = &self->job_plan;
    rng rng = {seed};

    job_plan_draw(job_plan, &rng);
    cluster_open(&self->cluster, job_plan->topology, rng, job_plan->conditions, job_plan->tuning);
    for (int rank = 0; rank < job_plan->topology.size; rank++)
        self->ranks[rank].records =
            heap_take((size_t)job_plan->submission_count * MAX_GROUP, sizeof(op_record));
    self->ending_time = INT64_MAX;
    self->shuffles_one_in = one_in(&self->cluster.rng, 2) ? 1 : 4 * job_plan->topology.size;
    return self;
}

void runner_free(runner *self)
{
    for (int rank = 0; rank < self->job_plan.topology.size; rank++)
        heap_return(self->ranks[rank].records);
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
    op_record *own = user;

    (void)shape;
    (void)dimensions;
    own->buffers.results[result] = (block){heap_take(bytes, 1), bytes};
    return own->buffers.results[result].data;
}

/* The buffers go at once, so that a sanitizer sees any later use. */
static void on_completed(roundel_status status, const char *message, void *user)
{
    op_record *own = user;
    runner *self = own->runner;
    rank_state *rank_state = &self->ranks[own->rank];
    const submission *submission = &self->job_plan.submissions[own->submission];
    int index = (int)(own - rank_state->records);

    verify_completion(own, status, message);
    own->completed = true;
    own->status = status;
    rank_state->pending--;
    rank_state->has_failed |= status != submission->expected;
    if (status == ROUNDEL_OK) {
        /* One that takes no lane holds up nothing, so it needs no place in the order. */
        if (node_has_piggybacked(self->cluster.nodes[own->rank], own))
            self->piggybacked++;
        else if (node_keeps_one_order(self->cluster.nodes[own->rank]))
            rank_state->history[rank_state->history_length++] = index;
        own->wrong = !buffers_are_right(&own->buffers, &self->job_plan, submission,
                                        &submission->tensors[own->position], own->rank,
                                        self->reduced[index]);
    }
    buffers_free(&own->buffers);
}

static void submit_operations(runner *self, int rank, const submission *submission,
                              op_record *records)
{
    roundel_op ops[MAX_GROUP];
    char names[MAX_GROUP][2 * sizeof submission->name];

    for (int i = 0; i < submission->length; i++) {
        (void)snprintf(names[i], sizeof names[i], "%s.%d", submission->name, i);
        ops[i] = buffers_prepare(&records[i].buffers, submission, &submission->tensors[i], rank);
        ops[i].name = submission->name[0] != '\0' ? names[i] : NULL;
        ops[i].process_set = self->ranks[rank].set_ids[submission->set];
        ops[i].allocate = collective_traits_of(ops[i].collective)->reshapes ? provide : NULL;
        ops[i].callback = on_completed;
        ops[i].user = &records[i];
    }
    node_submit(self->cluster.nodes[rank], ops, submission->length);
}

static void submit(runner *self, int rank, int index)
{
    rank_state *rank_state = &self->ranks[rank];
    node *node = self->cluster.nodes[rank];
    const submission *submission = &self->job_plan.submissions[index];
    const rank_list *set = &self->job_plan.sets[submission->set];
    op_record *records = &rank_state->records[(size_t)index * MAX_GROUP];

    for (int i = 0; i < submission->length; i++)
        records[i] = (op_record){
            .runner = self, .rank = rank, .submission = index, .position = i, .submitted = true};
    rank_state->pending += submission->length;

    if (submission_op(submission)->collective == COLLECTIVE_ADD_SET)
        node_add_set(node, set->ranks, set->count, &rank_state->set_ids[submission->set],
                     on_completed, records);
    else if (submission_op(submission)->collective == COLLECTIVE_REMOVE_SET)
        node_remove_set(node, rank_state->set_ids[submission->set], on_completed, records);
    else
        submit_operations(self, rank, submission, records);
}

static bool keeps_its_order(const submission *self)
{
    return self->name[0] == '\0' || submission_op(self)->ordered;
}

/* Each rank has its own order, as far as the rules allow. A join comes last. */
static void begin_round(runner *self, int rank)
{
    const job_plan *job_plan = &self->job_plan;
    rank_state *rank_state = &self->ranks[rank];
    int first = job_plan->round_starts[rank_state->next_round];
    int end = job_plan->round_starts[++rank_state->next_round];
    int fixed[MAX_SUBMITS_A_ROUND] = {0};
    int fixed_count = 0;

    for (int i = end - 1; i >= first; i--) {
        if (!submission_is_submitted_by(&job_plan->submissions[i], rank))
            continue;
        rank_state->backlog[rank_state->backlog_length++] = i;
        if (keeps_its_order(&job_plan->submissions[i]))
            fixed[fixed_count++] = i;
    }

    bool joins = fixed_count > 0 &&
                 submission_op(&job_plan->submissions[fixed[0]])->collective == ROUNDEL_JOIN;
    if (one_in(&self->cluster.rng, self->shuffles_one_in))
        shuffle(&self->cluster.rng, rank_state->backlog + joins,
                rank_state->backlog_length - joins);
    for (int i = rank_state->backlog_length - 1; i >= 0 && fixed_count > 0; i--) {
        if (keeps_its_order(&job_plan->submissions[rank_state->backlog[i]]))
            rank_state->backlog[i] = fixed[--fixed_count];
    }
}

static bool has_backlog(runner *self, int rank)
{
    rank_state *rank_state = &self->ranks[rank];

    while (rank_state->backlog_length == 0 && rank_state->pending == 0 && !rank_state->has_failed &&
           rank_state->next_round < self->job_plan.round_count)
        begin_round(self, rank);
    return rank_state->backlog_length > 0 && !rank_state->stopped;
}

/* Wakes the rank after a pause that may outlast several hops, and returns the time. */
static int64_t wake_after_pause(runner *self, int rank)
{
    cluster *cluster = &self->cluster;
    int pause = rng_magnitude(&cluster->rng, self->job_plan.conditions.delay_bits + 5);

    event_queue_wake(&cluster->event_queue, rank, cluster->event_queue.now + pause);
    return cluster->event_queue.now + pause;
}

static void leave(runner *self, int rank)
{
    rank_state *rank_state = &self->ranks[rank];

    if (!rank_state->left)
        node_shut_down(self->cluster.nodes[rank]);
    rank_state->left = rank_state->stopped = true;
}

static bool ending_is_due(const runner *self, int rank)
{
    return rank == self->job_plan.victim && self->cluster.event_queue.now >= self->ending_time &&
           !self->ending_happened;
}

static void begin_ending(runner *self, int rank)
{
    self->ending_happened = true;
    self->ranks[rank].stopped = true;
    if (self->job_plan.ending == EARLY_SHUTDOWN) {
        leave(self, rank);
        return;
    }
    network_cut(&self->cluster.network, rank);
    node_abandon(self->cluster.nodes[rank]);
}

static void act(void *state, int rank)
{
    runner *self = state;
    const job_plan *job_plan = &self->job_plan;
    rank_state *rank_state = &self->ranks[rank];
    int64_t now = self->cluster.event_queue.now;

    self->control_messages = network_traffic(&self->cluster.network, rank)->control_messages;
    if (ending_is_due(self, rank) && job_plan->ending != CRASH_WHILE_SENDING)
        begin_ending(self, rank);
    while (now >= rank_state->next_submit && has_backlog(self, rank)) {
        submit(self, rank, rank_state->backlog[--rank_state->backlog_length]);
        if (one_in(&self->cluster.rng, 2))
            rank_state->next_submit = wake_after_pause(self, rank);
        if (++self->submits == job_plan->submits_before_ending &&
            job_plan->ending != RUNS_TO_THE_END)
            self->ending_time = wake_after_pause(self, job_plan->victim);
    }
}

static void watch(void *state, int rank)
{
    runner *self = state;

    node_each_running(self->cluster.nodes[rank], verify_start);
    if (ending_is_due(self, rank) && self->job_plan.ending == CRASH_WHILE_SENDING &&
        network_traffic(&self->cluster.network, rank)->control_messages > self->control_messages)
        begin_ending(self, rank);
}

void runner_run(runner *self)
{
    cluster_run(&self->cluster, (program){.before_turn = act, .after_turn = watch, .state = self});
}

void runner_shut_down(runner *self)
{
    for (int rank = 0; rank < self->job_plan.topology.size; rank++)
        leave(self, rank);
    runner_run(self);
}
