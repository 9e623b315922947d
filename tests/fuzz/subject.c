#include "subject.h"

#include <stdlib.h>
#include <string.h>

#include "api/validate.h"
#include "macros.h"

static int hosts[JOB_SIZE] = {0, 0, 1, 1, 1};
static host_name host_names[] = {{"node0"}, {"node1"}};
static const topology job = {JOB_SIZE, COUNT_OF(host_names), hosts, .host_names = host_names};

static void ignore_log(roundel_log_level level, const char *line, void *user)
{
    (void)level;
    (void)line;
    (void)user;
}

/* It touches every byte that a reduction would, for the sanitizer to see. */
static void copy_inputs(void *user, request *reduced, const char *const inputs[])
{
    (void)user;
    for (int rank = 0; rank < JOB_SIZE; rank++)
        memcpy(reduced->output, inputs[rank], (size_t)request_bytes(reduced));
}

void subject_init(subject *self, int rank)
{
    /* Short enough for a few ticks to reach. */
    *self = (subject){.options = {.timeout = 8,
                                  .stall_warning = 60,
                                  .stall_timeout = 4,
                                  .log = LOG_INFO,
                                  .logger = ignore_log}};
    REQUIRE(team_init(&self->everyone, &job, NULL, JOB_SIZE, rank));
    REQUIRE(control_init(&self->control, &job, &self->everyone));
    REQUIRE(negotiator_init(&self->negotiator, &self->control, 1024));
    self->negotiator.member.piggybacking =
        (piggybacking){.limit = piggyback_limit(JOB_SIZE), .reduce = copy_inputs};
    REQUIRE(watchdog_init(&self->watchdog, &self->control, &self->negotiator.member, &self->options,
                          100 + rank));
}

static void complete_requests(subject *self)
{
    member *member = &self->negotiator.member;
    request_queue completed = {0};
    request *each;

    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        queue_splice(&completed, &member->planned[kind]);
    queue_splice(&completed, &member->finished);
    while ((each = queue_pop(&completed)) != NULL) {
        self->successes += each->status == ROUNDEL_OK;
        member_retire(member, each);
        free(each->message);
        free(each);
    }
}

void subject_free(subject *self)
{
    member_close(&self->negotiator.member, &(roundel_fault){ROUNDEL_ERROR_SHUTDOWN, "it is over"});
    complete_requests(self);
    REQUIRE(self->negotiator.member.pending == 0);
    watchdog_free(&self->watchdog);
    negotiator_free(&self->negotiator);
    control_free(&self->control);
    team_free(&self->everyone);
}

static void add_copy(request_queue *submitted, request *borrowed, size_t group_length)
{
    borrowed->group_length = group_length;

    request *copy = request_clone(borrowed);
    REQUIRE(copy != NULL);
    queue_push(submitted, copy);
}

static void submit(subject *self, unsigned choice, int set)
{
    static float input[64];
    static float output[64 * JOB_SIZE];
    int rank = self->everyone.rank;
    const roundel_op ops[SUBMISSION_COUNT] = {
        /* This one is submitted in a group with the next. */
        {.collective = ROUNDEL_ALLREDUCE, .name = "first", .count = 3},
        {.collective = ROUNDEL_ALLREDUCE, .count = 8, .prescale = 0.5},
        {.collective = ROUNDEL_ALLREDUCE, .name = "urgent", .count = 4, .priority = 1},
        {.collective = ROUNDEL_ALLREDUCE, .name = "mismatch", .count = 1 + rank % 2},
        {.collective = ROUNDEL_BROADCAST, .name = "weights", .count = 64, .root = 1},
        {.collective = ROUNDEL_ALLGATHER, .name = "rows", .count = 2},
        {.collective = ROUNDEL_REDUCE_SCATTER, .name = "shares", .count = 10},
        {.collective = ROUNDEL_BARRIER, .name = "ordered", .ordered = 1},
        {.collective = rank % 2 ? ROUNDEL_SEND : ROUNDEL_RECEIVE,
         .name = "pair",
         .count = 2,
         .peer = rank == 4 ? 3 : rank ^ 1},
        {.collective = ROUNDEL_PROBE, .name = "pa", .output = output},
        {.collective = ROUNDEL_JOIN},
    };
    size_t length = choice == 0 ? 2 : 1;
    request_queue submitted = {0};

    for (size_t i = 0; i < length; i++) {
        roundel_op op = ops[choice + i];
        roundel_fault fault;
        request borrowed;

        op.struct_size = sizeof op;
        op.process_set = set;
        if (op.count > 0) {
            op.dtype = ROUNDEL_FLOAT32;
            op.input = input;
            op.output = output;
        }
        REQUIRE(request_from_op(&borrowed, &op, rank, JOB_SIZE, &fault) == ROUNDEL_OK);
        add_copy(&submitted, &borrowed, length);
    }
    member_submit(&self->negotiator.member, &submitted);
}

static void change_sets(subject *self, unsigned removed)
{
    static const int members[] = {1, 2, 3};
    static const int64_t no_shape[1];
    request_queue submitted = {0};
    request change = {.key = {.name = "", .ordinal = ORDINAL_OF_SET_CHANGE},
                      .signature = {.params = {.collective = removed > 0 ? COLLECTIVE_REMOVE_SET
                                                                         : COLLECTIVE_ADD_SET,
                                               .dtype = ROUNDEL_UINT8,
                                               .prescale = 1,
                                               .postscale = 1},
                                    .shape = no_shape,
                                    .subject = ""},
                      .input = members,
                      .count = removed > 0 ? removed : (int64_t)COUNT_OF(members),
                      .output = &self->set};

    add_copy(&submitted, &change, 1);
    member_submit(&self->negotiator.member, &submitted);
}

static void turn(subject *self, unsigned busy_lanes)
{
    idle_lanes idle = {.bulk = !(busy_lanes & 1), .urgent = !(busy_lanes & 2)};
    roundel_fault fault;

    self->has_refused = negotiator_turn(&self->negotiator, idle, &fault) != ROUNDEL_OK ||
                        (self->control.has_health_messages &&
                         watchdog_receive(&self->watchdog, &fault) != ROUNDEL_OK);
    if (!self->has_refused)
        complete_requests(self);
}

/* As in the engine, a tick comes straight after a turn. */
static void tick(subject *self, unsigned flags)
{
    neighbour *frozen;
    roundel_fault why;

    turn(self, 0);
    if (self->has_refused)
        return;
    watchdog_tick(&self->watchdog, self->watchdog.period,
                  (activity){flags & 1, flags & 2, flags & 4});
    while ((frozen = heartbeats_find_frozen(&self->watchdog.heartbeats, &why)) != NULL)
        neighbour_lose(frozen, &why);
}

static void hear(neighbour *peer, reader *steps)
{
    blob bytes = take_bytes(steps, take_byte(steps));

    if (peer->lost)
        return;
    put_bytes(&peer->incoming, bytes);
    peer->heard = true;
}

void subject_play(subject *self, reader *steps)
{
    static const roundel_fault loss = {ROUNDEL_ERROR_PEER_LOST, "lost a rank"};
    static const roundel_fault shutdown = {ROUNDEL_ERROR_SHUTDOWN, "a rank has shut down"};
    const control *control = &self->control;

    while (!self->has_refused && reader_has_more(steps)) {
        step next = (step)(take_byte(steps) % STEP_COUNT);
        unsigned argument = take_byte(steps);
        neighbour *peer = &control->neighbours[(int)argument % control->neighbour_count];

        if (next == STEP_HEAR)
            hear(peer, steps);
        else if (next == STEP_SUBMIT)
            submit(self, argument % SUBMISSION_COUNT, argument >= ON_SET ? self->set : 0);
        else if (next == STEP_CHANGE_SETS)
            change_sets(self, argument);
        else if (next == STEP_TURN)
            turn(self, argument);
        else if (next == STEP_TICK)
            tick(self, argument);
        else if (next == STEP_ASK_STATUS && self->watchdog.inspector != NULL)
            self->watchdog.inspector->wants_status = true;
        else if (next == STEP_LOSE && !peer->lost)
            neighbour_lose(peer, &loss);
        else if (next == STEP_LEAVE)
            member_ask_to_close(&self->negotiator.member, &shutdown);
    }
}
