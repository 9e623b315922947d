/* Tensors that are handed in together, with their buffers and the means to check them. */
#ifndef CLI_BENCH_WORKLOAD_H
#define CLI_BENCH_WORKLOAD_H

#include "fault.h"
#include "models.h"
#include "pattern.h"

typedef struct workload_tensor {
    roundel_op op;
    roundel_request *request;
    void *input;
    void *output; /* NULL if the work is only ever done in place. */
} workload_tensor;

typedef struct workload {
    roundel_group *group;
    workload_tensor *tensors;
    size_t tensor_count;
    pattern inputs;
    pattern results;
} workload;

/* Gives each of the tensors its own buffers, as a framework would. `network` must outlive the
 * workload, which is to be freed whatever the result. */
roundel_status workload_create(workload *work, roundel_group *group, const trial *test,
                               const model *network, bool only_in_place, roundel_fault *fault);
void workload_free(workload *work);

/* Uses only the first `count` elements of each tensor from now on. */
void workload_resize(workload *work, int64_t count);

/* Puts fresh values in the buffers, does `warmups` runs, and waits for the other ranks. */
roundel_status workload_prepare(workload *work, bool in_place, int warmups, roundel_fault *fault);

/* Hands in every tensor, last to first, and then waits for them all. */
roundel_status workload_run(workload *work, roundel_fault *fault);

/* Does `runs` runs on fresh values, and counts the elements that came out wrong on this rank. */
roundel_status workload_check(workload *work, bool in_place, int runs, int64_t *wrong,
                              roundel_fault *fault);

/* Passes a library call's status through, with its message in `fault`. */
roundel_status from_library(roundel_status status, roundel_fault *fault);

#endif
