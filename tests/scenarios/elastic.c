/* Ranks of an elastic job, under a launcher that replaces them. */
#include <signal.h>

#include "scenario.h"
#include "words.h"

/* Rank 0 dies, and with "early_finish" rank 1 exits as if it were done. The ranks of the next group
 * print their local ranks. */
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
    job_leave(&job);
}

/* All ranks recover, though none was lost, and sum in both epochs. The last may "dawdle" instead,
 * until the test lets it go. */
SCENARIO(two_epochs)
{
    job job = job_join();
    trial before = trial_sum(1, 1000);
    trial after = trial_sum(2, 1000);

    trial_run(&before, &job);
    if (job.rank == job.size - 1 && mentions(argument, "dawdle"))
        pause_for_test("dawdling");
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
