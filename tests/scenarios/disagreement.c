/* Mismatches in each collective and each argument, negotiated or ordered. */
#include "scenario.h"
#include "words.h"

static trial agreed_trial(const char *argument, uint64_t seed)
{
    trial made = trial_of(collective_in(argument), seed, 12, 4);

    made.op.ordered = mentions(argument, "ordered");
    made.op.peer = made.op.collective == ROUNDEL_SEND ? 2 : 0;
    return made;
}

static void deviate(trial *self, const char *argument)
{
    roundel_op *op = &self->op;

    self->seed += mentions(argument, "name") ? 100 : 0;
    self->row_shape[0] += mentions(argument, "row");
    op->count += mentions(argument, "rows") ? 100000 : 0;
    op->count = mentions(argument, "empty") ? 0 : op->count;
    op->collective = mentions(argument, "collective") ? ROUNDEL_ALLGATHER : op->collective;
    op->dtype = mentions(argument, "dtype") ? ROUNDEL_INT32 : op->dtype;
    op->reduction = mentions(argument, "reduction") ? ROUNDEL_AVERAGE : op->reduction;
    op->prescale = mentions(argument, "prescale") ? 2 : 0;
    op->postscale = mentions(argument, "postscale") ? 2 : 0;
    op->wire_dtype = mentions(argument, "wire_dtype") ? ROUNDEL_FLOAT16 : 0;
    op->skips_zero_rows = mentions(argument, "skips_zero_rows");
    op->root += mentions(argument, "root");
    op->priority += mentions(argument, "priority");
    op->table_rows += mentions(argument, "table_rows");
}

/* The argument is "COLLECTIVE:FIELD", and perhaps ":ordered". Rank 2 differs in that field, between
 * two sound operations that are in flight too. A send goes to it from rank 0. */
SCENARIO(disagree)
{
    job job = job_join();
    trial before = agreed_trial(argument, 1);
    trial odd = agreed_trial(argument, 2);
    trial after = agreed_trial(argument, 3);
    trial again = agreed_trial(argument, 2);

    if (job.rank == 2)
        deviate(&odd, argument);
    if (trial_involves(&odd, &job)) {
        trial_submit(&before, &job);
        trial_submit(&odd, &job);
        trial_submit(&after, &job);
        PRINT_FAILURE(ROUNDEL_ERROR_MISMATCH, roundel_wait(odd.request));
        trial_check_untouched(&odd);
        trial_finish(&before);
        trial_finish(&after);
        trial_run(&again, &job);
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* The test stops rank 0 during the pause, so nothing can be negotiated. */
SCENARIO(ordered_without_sequencer)
{
    job job = job_join();
    member_set workers = member_set_add(&job, (const int[]){1, 2, 3}, 3);

    EXPECT_OK(roundel_barrier(job.group, NULL));
    pause_for_test("ready");
    for (uint64_t step = 0; step < 20 && job.rank > 0; step++) {
        trial each = trial_sum(step, (int64_t)(step * step * 100));

        each.member_set = &workers;
        each.op.ordered = 1;
        trial_run(&each, &job);
    }
    puts("done");
    EXPECT_OK(roundel_barrier(job.group, NULL));
    member_set_free(&workers);
    job_leave(&job);
}
