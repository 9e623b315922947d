/* Tensors that are submitted together, with their buffers and the means to check them. */
#ifndef CLI_BENCH_WORKLOAD_H
#define CLI_BENCH_WORKLOAD_H

#include "adasum.h"
#include "models.h"

/* With a GPU, operations get the device memory, and the host's memory is for filling and checking.
 */
typedef struct workload_buffer {
    char *host;
    char *device;
} workload_buffer;

typedef struct workload_tensor {
    const model_tensor *description;
    int64_t count; /* One part of it has this many elements. */
    workload_buffer first;
    workload_buffer second; /* It has no memory if every run is in place. */
    /* Both point into the host's memory. */
    char *input;
    char *output; /* NULL on a rank that gets no result. */
} workload_tensor;

/* Its fields are private to workload.c. */
typedef struct workload {
    roundel_group *group;
    int rank;
    trial test;
    workload_tensor *tensors;
    size_t tensor_count;
    bool is_in_place;

    /* These are in the order in which they are submitted. */
    roundel_op *ops;
    roundel_request **requests;
    size_t op_count;
    size_t pending_count;

    pattern inputs;
    pattern results;
    adasum_tree tree;
} workload;

/* Gives each of the tensors its own buffers, as a framework would. Their counts are those of one
 * part. `network` must outlive the workload, which is to be freed whatever the result. */
roundel_status workload_create(workload *work, roundel_group *group, const trial *test,
                               const model *network, bool only_in_place, roundel_fault *fault);

/* Waits for whatever is still pending. */
void workload_free(workload *work);

/* Makes each part `count` elements long from the next refill on. */
void workload_resize(workload *work, int64_t count);

/* Gives the operations that priority from the next refill on. */
void workload_set_priority(workload *work, int priority);

/* Puts fresh values in the buffers. The first run needs it too. */
roundel_status workload_refill(workload *work, bool in_place, roundel_fault *fault);

/* Submits every tensor, last to first. After a failure nothing is pending. */
roundel_status workload_start(workload *work, roundel_fault *fault);
bool workload_is_complete(const workload *work);
roundel_status workload_finish(workload *work, roundel_fault *fault);

/* Starts and finishes the workload that `user` points to. It is a timed_action. */
roundel_status workload_run(void *user, roundel_fault *fault);

/* Adds the elements that came out wrong on this rank, in the first run after a refill. */
roundel_status workload_count_wrong(workload *work, int64_t *wrong, roundel_fault *fault);

/* Does `runs` runs on fresh values, and counts likewise. */
roundel_status workload_check(workload *work, int runs, int64_t *wrong, roundel_fault *fault);

/* Fails if this host cannot give `bytes` to each of its ranks. */
roundel_status workload_check_memory(const roundel_group *group, double bytes,
                                     roundel_fault *fault);

#endif
