/* Ranks of an elastic job, under a launcher that replaces them. */
#include <signal.h>

#include "scenario.h"
#include "words.h"

/* Rank 0 dies, and with "early_finish" rank 1 exits as if it were done. The ranks of the next group
 * print their local ranks, and all but the first may "linger" before they exit. */
SCENARIO(replacement)
{
    job job = job_join();

    if (roundel_epoch(job.group) == 1) {
        (void)roundel_commit(job.group, 0);
        if (job.rank == 0)
            EXPECT(raise(SIGKILL) == 0);
        EXPECT(roundel_barrier(job.group, NULL) != ROUNDEL_OK);
        if (job.rank == 1 && mentions(argument, "early_finish")) {
            job_leave(&job);
            return;
        }
        EXPECT_OK(roundel_recover(&job.group));
    }
    printf("%d\n", roundel_local_rank(job.group));
    EXPECT_OK(roundel_commit(job.group, 0));

    bool lingers = roundel_rank(job.group) > 0 && mentions(argument, "linger");
    job_leave(&job);
    if (lingers)
        sleep(1);
}

/* All ranks recover, though none was lost, and sum in both epochs. The last may "pause" instead,
 * until the test lets it go. */
SCENARIO(two_epochs)
{
    job job = job_join();
    trial before = trial_sum(1, 1000);
    trial after = trial_sum(2, 1000);

    trial_run(&before, &job);
    if (job.rank == job.size - 1 && mentions(argument, "pause"))
        pause_for_test("paused");
    if (roundel_recover(&job.group) != ROUNDEL_OK) {
        EXPECT(job.group == NULL);
        puts(roundel_last_error());
        return;
    }
    job.rank = roundel_rank(job.group);
    job.size = roundel_size(job.group);
    trial_run(&after, &job);
    printf("%d ranks\n", job.size);
    job_leave(&job);
}

static void ask_to_leave(roundel_status status, const char *message, void *group)
{
    (void)status, (void)message;
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_commit(group, 1));
}

/* Neither further groups nor a commit that was refused change who is in the job. */
SCENARIO(undisturbed)
{
    job job = job_join();
    roundel_config alone = {.struct_size = sizeof alone, .size = 1};
    roundel_op barrier = {.struct_size = sizeof barrier,
                          .collective = ROUNDEL_BARRIER,
                          .callback = ask_to_leave,
                          .user = job.group};
    roundel_group *other;

    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_init(NULL, &other));
    EXPECT_OK(roundel_init(&alone, &other));
    EXPECT(roundel_size(other) == 1 && roundel_epoch(other) == 0);
    EXPECT_OK(roundel_shutdown(other));
    EXPECT_OK(roundel_execute(job.group, &barrier));
    EXPECT_OK(roundel_commit(job.group, 0));
    job_leave(&job);
}
