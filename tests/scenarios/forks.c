/* Ranks that fork, as a data loader does. */
#include <sys/wait.h>

#include "scenario.h"

static void use_api_in_child(job *job, trial *pending)
{
    int id;

    EXPECT(roundel_rank(job->group) == job->rank);
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_barrier(job->group, NULL));
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_add_process_set(job->group, (int[]){0}, 1, &id));
    EXPECT(roundel_test(pending->request));
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_wait(pending->request));
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_shutdown(job->group));
    EXPECT(strstr(roundel_last_error(), "this process is a fork of rank") != NULL);
}

SCENARIO(fork_during_transfers)
{
    job job = job_join();

    for (uint64_t step = 0; step < 10; step++) {
        trial large = trial_sum(step, 400000);
        int status;

        trial_submit(&large, &job);
        pid_t child = fork();
        if (child == 0) {
            use_api_in_child(&job, &large);
            _Exit(0);
        }
        trial_finish(&large);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    job_leave(&job);
}

/* That rank dies, and leaves a child that lives until the test closes its input. */
SCENARIO(child_outlives_its_rank)
{
    job job = job_join();
    trial warm_up = trial_sum(1, 100000);

    trial_run(&warm_up, &job);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    if (job.rank == number_in(argument)) {
        if (fork() == 0)
            (void)getchar();
        _Exit(0);
    }
    PRINT_FAILURE(ROUNDEL_ERROR_PEER_LOST, roundel_barrier(job.group, "never"));
    job_leave(&job);
}
