/* What rank 0 says of a job of thousands of ranks that stands still. */
#include <stdio.h>

#include "watchdog/explain.h"

#include "unit.h"

enum {
    RANKS = 4096,
    RANKS_PER_HOST = 8
};

static int hosts[RANKS];
static host_name names[RANKS / RANKS_PER_HOST];
static const topology job = {RANKS, RANKS / RANKS_PER_HOST, hosts, .host_names = names};

/* A rank waits for 1,000 operations, of which the oldest is named by its number modulo `kinds`.
 * Those that are multiples of 7 lack the one that was asked about. */
static report_set call_roll(int kinds)
{
    report_set roll = {0};
    char name[32];

    assert_true(report_set_begin(&roll, &job));
    for (int rank = 0; rank < RANKS; rank++) {
        report own = {.rank = rank,
                      .answer = rank % 7 == 0 ? ANSWER_LACKS_IT : ANSWER_HAS_IT,
                      .heartbeat = {60, 3, 3},
                      .pending = 1000};
        int length = snprintf(name, sizeof name, "layer %d", rank % kinds);
        buffer message = {0};
        reader body;
        int type;

        hosts[rank] = rank / RANKS_PER_HOST;
        (void)snprintf(names[hosts[rank]].string, sizeof(host_name), "node%d", hosts[rank]);
        own.waits[0] = (op_ref){ROUNDEL_ALLREDUCE,
                                {.name = name, .length = (size_t)length},
                                .awaits_response = true,
                                .age = 60 + (rank == 1)};
        put_report(&message, 1, &own);
        assert_true(next_message(&message, &type, &body));
        report_set_add(&roll, rank, (blob){body.at, (size_t)(body.end - body.at)});
        buffer_free(&message);
    }
    return roll;
}

TEST(a_divergence_names_a_few_groups_and_counts_the_rest)
{
    report_set roll = call_roll(16);
    char line[4096];
    text out = TEXT_IN(line);

    explain_divergence(&roll, &out);
    assert_contains(line, "ranks 1, 17, 33, 49, 65, 81, 97, 113 and 248 more wait for allreduce "
                          "\"layer 1\" and 999 more");
    assert_contains(line, "; 3072 more ranks wait for other things");
    assert_in_range(out.length, 1, 600);
    report_set_free(&roll);
}

TEST(lateness_names_a_few_ranks_and_counts_the_rest)
{
    report_set roll = call_roll(RANKS);
    op_ref oldest = report_set_oldest_wait(&roll);
    char line[4096];
    text out = TEXT_IN(line);

    explain_lateness(&roll, &oldest, &out);
    assert_contains(
        line, "allreduce \"layer 1\" has waited 61 s for ranks 0, 7, 14, 21, 28, 35, 42, 49 and "
              "578 more, which are alive; rank 0 (node0) waits for allreduce \"layer 0\"");
    assert_in_range(out.length, 1, 300);
    report_set_free(&roll);
}

TEST(a_number_that_is_no_rank_has_no_host)
{
    assert_string_equal(topology_label(&job, RANKS).string, "rank 4096");
    assert_string_equal(topology_label(&job, -1).string, "rank -1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_divergence_names_a_few_groups_and_counts_the_rest),
        cmocka_unit_test(a_number_that_is_no_rank_has_no_host),
        cmocka_unit_test(lateness_names_a_few_ranks_and_counts_the_rest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
