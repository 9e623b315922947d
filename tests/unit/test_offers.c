/* Offers of piggybacked inputs, with the order of messages under control. */
#include <stdlib.h>

#include "api/validate.h"
#include "negotiation/negotiator.h"

#include "unit.h"

enum {
    RANKS = 3,
    LAST = RANKS - 1
};

static int hosts[RANKS] = {0, 1, 2};
static host_name names[RANKS];
static const topology job = {RANKS, RANKS, hosts, .host_names = names};
static const roundel_fault closing = {ROUNDEL_ERROR_SHUTDOWN, "it has shut down"};

static struct rank {
    team everyone;
    control control;
    negotiator negotiator;
    int32_t value;
    /* Of the operation that has completed last, or -1 while one is pending. */
    int status;
} ranks[RANKS];

static void add_inputs(void *user, request *subject, const char *const inputs[])
{
    int32_t sum = 0;

    (void)user;
    for (int rank = 0; rank < RANKS; rank++) {
        int32_t each;

        memcpy(&each, inputs[rank], sizeof each);
        sum += each;
    }
    memcpy(subject->output, &sum, sizeof sum);
}

static void begin(void)
{
    for (int i = 0; i < RANKS; i++) {
        struct rank *self = &ranks[i];

        *self = (struct rank){0};
        assert_true(team_init(&self->everyone, &job, NULL, RANKS, i));
        assert_true(control_init(&self->control, &job, &self->everyone));
        assert_true(negotiator_init(&self->negotiator, &self->control, 1024));
        self->negotiator.member.piggybacking =
            (piggybacking){.limit = piggyback_limit(RANKS), .reduce = add_inputs};
    }
}

static void end(void)
{
    for (int i = 0; i < RANKS; i++) {
        assert_int_equal(ranks[i].negotiator.member.pending, 0);
        negotiator_free(&ranks[i].negotiator);
        control_free(&ranks[i].control);
        team_free(&ranks[i].everyone);
    }
}

static void turn(int rank)
{
    negotiator *negotiator = &ranks[rank].negotiator;
    roundel_fault fault;
    request *each;

    if (negotiator_turn(negotiator, (idle_lanes){.bulk = true}, &fault) != ROUNDEL_OK)
        fail_msg("rank %d: %s", rank, fault.message);
    while ((each = queue_pop(&negotiator->member.finished)) != NULL) {
        ranks[rank].status = (int)each->status;
        member_retire(&negotiator->member, each);
        free(each->message);
        free(each);
    }
}

static void submit(int rank, int32_t value)
{
    struct rank *self = &ranks[rank];
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .name = "loss",
                     .dtype = ROUNDEL_INT32,
                     .count = 1,
                     .input = &self->value,
                     .output = &self->value};
    request_queue submitted = {0};
    roundel_fault fault;
    request borrowed;

    self->value = value;
    self->status = -1;
    assert_int_equal(request_from_op(&borrowed, &op, rank, RANKS, &fault), ROUNDEL_OK);
    borrowed.group_length = 1;
    queue_push(&submitted, request_clone(&borrowed));
    member_submit(&self->negotiator.member, &submitted);
    turn(rank);
}

static neighbour *towards(int from, int to)
{
    return from == 0 ? &ranks[0].control.neighbours[to - 1] : control_parent(&ranks[from].control);
}

/* One of the two is rank 0. */
static void deliver(int from, int to)
{
    buffer *sent = &towards(from, to)->outgoing;

    put_bytes(&towards(to, from)->incoming, (blob){sent->data + sent->begin, buffer_length(sent)});
    buffer_consume(sent, buffer_length(sent));
    turn(to);
}

static void make_offer(void)
{
    submit(0, 1);
    submit(1, 20);
    deliver(1, 0);
    deliver(0, LAST);
}

static void expect_sum(int rank, int32_t sum)
{
    assert_int_equal(ranks[rank].status, ROUNDEL_OK);
    assert_int_equal(ranks[rank].value, sum);
}

TEST(the_last_rank_needs_no_answer_and_may_announce_the_name_again_at_once)
{
    begin();
    make_offer();
    submit(LAST, 300);
    expect_sum(LAST, 321);
    submit(LAST, 600);
    deliver(LAST, 0);
    deliver(0, 1);
    expect_sum(0, 321);
    expect_sum(1, 321);

    submit(1, 50);
    deliver(1, 0);
    submit(0, 4);
    deliver(0, 1);
    deliver(0, LAST);
    for (int rank = 0; rank < RANKS; rank++)
        expect_sum(rank, 654);
    end();
}

TEST(an_offer_that_is_taken_after_the_close_is_no_protocol_error)
{
    begin();
    make_offer();
    member_ask_to_close(&ranks[0].negotiator.member, &closing);
    turn(0);
    submit(LAST, 300);
    expect_sum(LAST, 321);
    submit(LAST, 600);
    deliver(LAST, 0);
    deliver(0, 1);
    deliver(0, LAST);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(ranks[rank].status, ROUNDEL_ERROR_SHUTDOWN);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_rank_needs_no_answer_and_may_announce_the_name_again_at_once),
        cmocka_unit_test(an_offer_that_is_taken_after_the_close_is_no_protocol_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
