/* Every collective, dtype and reduction, at awkward sizes, against the reference: on the whole job,
 * then on overlapping process sets, and then with ranks that have joined.
 *
 * Run it under any launcher, with any transport and options. TEST_HOSTS ("0,0,1") says which ranks
 * share a host, if not all do. The seed decides the data and the finer choices.
 * Built as device_conformance or double_conformance, it keeps its tensors on a device.
 *
 * Usage: conformance [SEED] */
#include <stdio.h>
#include <stdlib.h>

#include "suite.h"

int main(int argc, char **argv)
{
    static suite self;
    uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;

    self.job = job_join();
    self.shared_random = seed;
    self.own_random = seed * ROUNDEL_MAX_RANKS + (uint64_t)self.job.rank + 1;

    add_parties(&self);
    for (self.stage = WHOLE_JOB; self.stage <= JOINED_RANKS; self.stage++) {
        add_cases(&self);
        run_round(&self);
    }
    remove_parties(&self);

    EXPECT_OK(roundel_barrier(self.job.group, NULL));
    printf("%d operations conform\n", self.total);
    job_leave(&self.job);
    return 0;
}
