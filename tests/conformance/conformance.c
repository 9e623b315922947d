/* Every collective, dtype and reduction, at awkward sizes, against the reference: on the whole job,
 * then on overlapping process sets, and then with ranks that have joined.
 *
 * Run it under any launcher, with any transport and options. TEST_HOSTS ("0,0,1") says which ranks
 * share a host, if not all do. The seed decides the data and the finer choices. With
 * TEST_ONE_IN=N on rank 0, it also picks one in N of the cases.
 * Built as device_conformance or double_conformance, it keeps its tensors on a device.
 *
 * Usage: conformance [SEED] */
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"

int main(int argc, char **argv)
{
    uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    job job = job_join();
    suite *cases = suite_new(&job, seed);

    for (stage each = WHOLE_JOB; each <= JOINED_RANKS; each++)
        suite_run_stage(cases, each, add_cases);

    int total = suite_finish(cases);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    printf("%d operations conform\n", total);
    job_leave(&job);
    return 0;
}
