/* What device tensors cost in launches, memory, communicators and contexts, as the double counts.
 */
#include <pthread.h>

#include "device.h"
#include "double.h"

enum {
    SMALL = 300
};

/* With TEST_COUNTER, any scenario ends by printing that total. So one that a GPU can run too need
 * not know of the double. */
__attribute__((destructor)) static void print_total(void)
{
    static const char *const names[DOUBLE_COUNTERS] = {
        [DOUBLE_NCCL_LAUNCHES] = "launches",
        [DOUBLE_COMMUNICATORS] = "communicators",
        [DOUBLE_UNSWITCHABLE_CALLS] = "unswitchable",
    };
    const char *wanted = getenv("TEST_COUNTER");

    for (double_counter each = 0; wanted != NULL && each < DOUBLE_COUNTERS; each++) {
        if (names[each] != NULL && strcmp(names[each], wanted) == 0)
            printf("%ld\n", double_count(each));
    }
}

/* Returns by how much that counter grows while the trial's operation runs. */
static long growth_during(double_counter counter, trial *each, const job *job)
{
    long before = double_count(counter);

    EXPECT_OK(roundel_execute(job->group, &each->op));

    long growth = double_count(counter) - before;
    trial_check(each);
    return growth;
}

static trial needing_scratch(uint64_t seed, int64_t count)
{
    trial made = trial_of(seed % 2 ? ROUNDEL_ALLREDUCE : ROUNDEL_REDUCE_SCATTER, seed, count, 1);

    made.op.dtype = ROUNDEL_BFLOAT16;
    return made;
}

/* Prints the allocations and the waits of the host in growing operations, after a first one. */
SCENARIO(steady_state)
{
    job job = job_join();
    trial each = needing_scratch(1, SMALL);
    long growth[2] = {0};

    trial_run(&each, &job);
    for (uint64_t i = 0; i < 8; i++) {
        each = needing_scratch(2 + i, SMALL << i);
        trial_prepare(&each, &job);
        growth[i / 2 % 2] +=
            growth_during(i / 2 % 2 ? DOUBLE_HOST_WAITS : DOUBLE_ALLOCATIONS, &each, &job);
    }
    printf("%ld %ld\n", growth[0], growth[1]);
    job_leave(&job);
}

SCENARIO(with_workspace)
{
    job job = job_join();
    trial each = needing_scratch(1, SMALL);

    trial_prepare(&each, &job);
    EXPECT_CUDA(cudaMalloc(&each.op.workspace, ROUNDEL_WORKSPACE_BYTES));

    void *workspace = each.op.workspace;
    printf("%ld\n", growth_during(DOUBLE_ALLOCATIONS, &each, &job));
    EXPECT_CUDA(cudaFree(workspace));
    job_leave(&job);
}

/* The 161 gradients of ResNet-50 at 1/64 of their sizes, from the last layer to the first. */
static int list_gradients(int64_t *counts)
{
    static const int blocks[] = {3, 4, 6, 3};
    int count = 0;

    counts[count++] = 1000;
    counts[count++] = 2048000;
    for (int stage = 3; stage >= 0; stage--) {
        int64_t width = 64 << stage;

        for (int block = blocks[stage] - 1; block >= 0; block--) {
            int64_t in = block > 0 ? 4 * width : stage > 0 ? 2 * width : width;
            int64_t layers[][2] = {
                {4 * width, in}, {4 * width, width}, {width, 9 * width}, {width, in}};

            for (int layer = block > 0; layer < 4; layer++) {
                counts[count++] = layers[layer][0];
                counts[count++] = layers[layer][0];
                counts[count++] = layers[layer][0] * layers[layer][1];
            }
        }
    }
    counts[count++] = 64;
    counts[count++] = 64;
    counts[count++] = 9408;
    for (int i = 0; i < count; i++)
        counts[i] = (counts[i] + 63) / 64;
    return count;
}

/* The host hands in a gradient every so often, far ahead of the device. Prints the launches. */
SCENARIO(backward_pass)
{
    static trial gradients[161];
    int64_t counts[161];
    int count = list_gradients(counts);
    job job = job_join();
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    for (int i = 0; i < count; i++) {
        gradients[i] = trial_sum(1 + (uint64_t)i, counts[i]);
        gradients[i].withheld = true;
        trial_prepare(&gradients[i], &job);
        device_set_ordering(&gradients[i], gate.stream, false, true);
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));

    long before = double_count(DOUBLE_NCCL_LAUNCHES);
    for (int i = 0; i < count; i++) {
        trial_deliver(&gradients[i]);
        EXPECT_OK(roundel_submit(job.group, &gradients[i].op, &gradients[i].request));
        usleep(1500);
    }
    for (int i = count; i-- > 0;)
        EXPECT_OK(roundel_wait(gradients[i].request));
    printf("%ld\n", double_count(DOUBLE_NCCL_LAUNCHES) - before);
    gate_open(&gate);
    for (int i = 0; i < count; i++)
        trial_check(&gradients[i]);
    gate_destroy(&gate);
    job_leave(&job);
}

static void *execute(void *argument)
{
    trial *each = argument;

    EXPECT_OK(roundel_execute(each->job->group, &each->op));
    return NULL;
}

static void *shut_down(void *group)
{
    EXPECT_OK(roundel_shutdown(group));
    return NULL;
}

static void on_a_new_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    EXPECT(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

/* Threads that have never chosen a device submit and shut down. Prints where there are contexts. */
SCENARIO(fresh_threads)
{
    job job = job_join();
    trial gather = trial_of(ROUNDEL_ALLGATHER, 1, 20, 3);

    gather.allocated = true;
    trial_prepare(&gather, &job)->stream_ordered = 1;
    on_a_new_thread(execute, &gather);
    trial_check(&gather);
    on_a_new_thread(shut_down, job.group);
    job.group = NULL;
    for (int device = 0; device < job.size; device++) {
        if (double_has_context(device))
            printf("%d", device);
    }
    job_leave(&job);
}
