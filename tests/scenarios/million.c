/* A long life, for the test that memory stays flat. */
#include <malloc.h>

#include "scenario.h"

enum {
    OPERATIONS = 1000000,
    AT_ONCE = 1000,
    SAMPLE_EVERY = 100000
};

/* Prints the heap in use as it goes. The names are "new" each time, or "repeated". */
SCENARIO(million_operations)
{
    static roundel_request *requests[AT_ONCE];
    static int64_t values[AT_ONCE];
    int name_count = strcmp(argument, "new") == 0 ? OPERATIONS : AT_ONCE;
    job job = job_join();
    char name[32];
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .name = name,
                     .count = 1,
                     .dtype = ROUNDEL_INT64};

    for (int done = 0; done < OPERATIONS; done += AT_ONCE) {
        for (int i = 0; i < AT_ONCE; i++) {
            (void)snprintf(name, sizeof name, "step/%d", (done + i) % name_count);
            values[i] = (int64_t)(done + i) * (job.rank + 1);
            op.input = op.output = &values[i];
            EXPECT_OK(roundel_submit(job.group, &op, &requests[i]));
        }
        for (int i = 0; i < AT_ONCE; i++) {
            EXPECT_OK(roundel_wait(requests[i]));
            EXPECT(values[i] == (int64_t)(done + i) * job.size * (job.size + 1) / 2);
        }
        if ((done + AT_ONCE) % SAMPLE_EVERY == 0)
            printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
    }
    job_leave(&job);
}
