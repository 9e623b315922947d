/* Whom the sequencer blames for a wait, with the order of messages and the time under control. */
#include <stdlib.h>

#include "api/validate.h"
#include "negotiation/negotiator.h"

#include "unit.h"

enum {
    RANKS = 3
};

static int hosts[RANKS];
static host_name names[1];
static const topology job = {RANKS, 1, hosts, .host_names = names};

static struct rank {
    team everyone;
    control control;
    negotiator negotiator;
    int came_last;
} ranks[RANKS];

static void begin(void)
{
    for (int i = 0; i < RANKS; i++) {
        struct rank *self = &ranks[i];

        *self = (struct rank){0};
        assert_true(team_init(&self->everyone, &job, NULL, RANKS, i));
        assert_true(control_init(&self->control, &job, &self->everyone));
        assert_true(negotiator_init(&self->negotiator, &self->control, 1024));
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

static void submit(int rank, const char *name)
{
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER, .name = name};
    request_queue submitted = {0};
    roundel_fault fault;
    request borrowed;

    assert_int_equal(request_from_op(&borrowed, &op, rank, RANKS, &fault), ROUNDEL_OK);
    borrowed.group_length = 1;
    queue_push(&submitted, request_clone(&borrowed));
    member_submit(&ranks[rank].negotiator.member, &submitted);
}

static void carry(neighbour *from, neighbour *to)
{
    size_t length = buffer_length(&from->outgoing);

    if (length == 0)
        return;
    put_bytes(&to->incoming, (blob){from->outgoing.data + from->outgoing.begin, length});
    buffer_consume(&from->outgoing, length);
}

static void turn(struct rank *self)
{
    member *member = &self->negotiator.member;
    roundel_fault fault;
    request *each;

    assert_int_equal(negotiator_turn(&self->negotiator, (idle_lanes){.bulk = true}, &fault),
                     ROUNDEL_OK);
    while ((each = queue_pop(&member->planned[LANE_BULK])) != NULL) {
        self->came_last += each->history.came_last;
        member_retire(member, each);
        free(each);
    }
}

/* Rank 0 reads all that has been submitted, and its clock both before and after `seconds` pass. */
static void exchange_and_wait(double seconds)
{
    for (int i = 1; i < RANKS; i++)
        carry(control_parent(&ranks[i].control), &ranks[0].control.neighbours[i - 1]);
    turn(&ranks[0]);
    for (int i = 1; i < RANKS; i++) {
        carry(&ranks[0].control.neighbours[i - 1], control_parent(&ranks[i].control));
        turn(&ranks[i]);
    }
    wait_timer_advance(&ranks[0].negotiator.aggregator.timer, 0);
    wait_timer_advance(&ranks[0].negotiator.aggregator.timer, seconds);
}

static void expect_blame(int rank, int came_last, uint64_t seconds)
{
    assert_int_equal(ranks[rank].came_last, came_last);
    assert_int_equal(ranks[rank].negotiator.member.waited_for, seconds * 1000000);
}

TEST(waits_that_overlap_count_once_for_each_rank_that_comes_last)
{
    begin();
    submit(0, "a");
    submit(0, "b");
    submit(0, "c");
    submit(2, "a");
    submit(2, "b");
    submit(1, "c");
    exchange_and_wait(3);
    submit(1, "a");
    exchange_and_wait(4);
    submit(1, "b");
    exchange_and_wait(5);
    submit(2, "c");
    exchange_and_wait(6);
    expect_blame(0, 0, 0);
    expect_blame(1, 2, 3 + 4);
    expect_blame(2, 1, 3 + 4 + 5);
    end();
}

TEST(rank_0_is_last_if_it_finds_the_others_messages_unread)
{
    begin();
    submit(1, "a");
    exchange_and_wait(2);
    submit(2, "a");
    submit(0, "a");
    exchange_and_wait(0);
    expect_blame(0, 1, 2);
    expect_blame(2, 0, 0);
    end();
}

TEST(the_time_between_operations_is_no_wait)
{
    begin();
    for (int round = 0; round < 3; round++) {
        submit(0, "a");
        submit(1, "a");
        exchange_and_wait(round);
        submit(2, "a");
        exchange_and_wait(100);
    }
    expect_blame(2, 3, 0 + 1 + 2);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waits_that_overlap_count_once_for_each_rank_that_comes_last),
        cmocka_unit_test(rank_0_is_last_if_it_finds_the_others_messages_unread),
        cmocka_unit_test(the_time_between_operations_is_no_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
