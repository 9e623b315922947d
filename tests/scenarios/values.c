/* Results that can be worked out on paper, and so check the reference as much as the library. */
#include <math.h>

#include "scenario.h"

/* Every element is 40000, in as many as the argument says. Prints what they all become. */
SCENARIO(half_wire_sum)
{
    job job = job_join();
    int count = number_in(argument);
    float *data = allocate((size_t)count * sizeof(float));
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .input = data,
                     .output = data,
                     .count = count,
                     .dtype = ROUNDEL_FLOAT32,
                     .wire_dtype = ROUNDEL_FLOAT16};

    for (int i = 0; i < count; i++)
        data[i] = 40000;
    EXPECT_OK(roundel_execute(job.group, &op));
    for (int i = 0; i < count; i++)
        EXPECT(data[i] == data[0]);
    printf("%g\n", data[0]);
    free(data);
    job_leave(&job);
}

/* For four ranks. The tensors are grouped, and each must keep dot products of its own. */
SCENARIO(adasum_limits)
{
    enum {
        RANKS = 4,
        TENSORS = 4
    };
    job job = job_join();
    double data[TENSORS][RANKS] = {{0}};
    double *orthogonal = data[0];
    double *parallel = data[1];
    double *mostly_zero = data[2];
    const double wanted[TENSORS][RANKS] = {{1, 2, 3, 4}, {2.5, 5, 7.5, 10}, {1, 2, 3, 4}, {0}};
    roundel_op ops[TENSORS];
    roundel_request *requests[TENSORS];

    orthogonal[job.rank] = job.rank + 1;
    for (int i = 0; i < RANKS; i++) {
        parallel[i] = (job.rank + 1) * (i + 1);
        mostly_zero[i] = job.rank == 2 ? i + 1 : 0;
    }
    for (int i = 0; i < TENSORS; i++)
        ops[i] = (roundel_op){.struct_size = sizeof(roundel_op),
                              .collective = ROUNDEL_ALLREDUCE,
                              .input = data[i],
                              .output = data[i],
                              .count = RANKS,
                              .dtype = ROUNDEL_FLOAT64,
                              .reduction = ROUNDEL_ADASUM};
    EXPECT_OK(roundel_submit_grouped(job.group, ops, TENSORS, requests));
    for (int i = 0; i < TENSORS; i++) {
        EXPECT_OK(roundel_wait(requests[i]));
        for (int j = 0; j < RANKS; j++)
            EXPECT(fabs(data[i][j] - wanted[i][j]) < 1e-12);
    }
    job_leave(&job);
}
