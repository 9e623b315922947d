/* The ways of making a call: threads, callbacks, polling, and no name. */
#include <pthread.h>
#include <semaphore.h>

#include "scenario.h"

enum {
    THREADS = 4,
    CALLS = 150
};

typedef struct worker {
    const job *job;
    uint64_t index;
} worker;

static void *work(void *argument)
{
    const worker *self = argument;
    uint64_t random = self->index * 100 + (uint64_t)self->job->rank;

    for (uint64_t call = 0; call < CALLS; call++) {
        trial each = trial_sum(self->index * CALLS + call, (int64_t)(call * call % 3000));
        uint64_t wait_style = random_next(&random) % 3;

        if (wait_style == 0) {
            trial_run(&each, self->job);
            continue;
        }
        EXPECT_OK(roundel_submit(self->job->group, trial_prepare(&each, self->job), &each.request));
        while (wait_style == 1 && !roundel_test(each.request))
            usleep(20);
        EXPECT_OK(roundel_wait(each.request));
        trial_check(&each);
    }
    return NULL;
}

SCENARIO(threads)
{
    job job = job_join();
    pthread_t threads[THREADS];
    worker workers[THREADS];

    for (uint64_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){&job, i};
        EXPECT(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_join(threads[i], NULL) == 0);
    EXPECT(counters_of(&job).operations == (uint64_t)THREADS * CALLS);
    job_leave(&job);
}

typedef struct chain {
    job job;
    trial link;
    int calls;
    sem_t finished;
} chain;

static void on_link(roundel_status status, const char *message, void *user);

static void submit_link(chain *self)
{
    self->link = trial_sum(7, 100 + self->calls);
    self->link.op.callback = on_link;
    self->link.op.user = self;
    EXPECT_OK(roundel_submit(self->job.group, trial_prepare(&self->link, &self->job), NULL));
}

static void on_link(roundel_status status, const char *message, void *user)
{
    chain *self = user;

    EXPECT(status == ROUNDEL_OK && message[0] == '\0');
    trial_check(&self->link);
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_barrier(self->job.group, "inside"));
    EXPECT_STATUS(ROUNDEL_ERROR_INVALID, roundel_shutdown(self->job.group));
    if (++self->calls < CALLS)
        submit_link(self);
    else
        sem_post(&self->finished);
}

/* No thread is ever inside a blocking call, so the coordinator does it all. */
SCENARIO(callbacks)
{
    chain self = {.job = job_join()};

    EXPECT(sem_init(&self.finished, 0, 0) == 0);
    submit_link(&self);
    EXPECT(sem_wait(&self.finished) == 0);
    job_leave(&self.job);
    EXPECT(self.calls == CALLS);
}

typedef struct blocking_caller {
    job job;
    trial incomplete;
} blocking_caller;

static void try_to_block(roundel_status status, const char *message, void *user)
{
    blocking_caller *self = user;
    roundel_group *group = self->job.group;
    roundel_group *another;
    int id;

    EXPECT(status == ROUNDEL_OK && message[0] == '\0');
    trial_submit(&self->incomplete, &self->job);
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_wait(self->incomplete.request));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_init(NULL, &another));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_recover(&self->job.group));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_commit(group, 0));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_add_process_set(group, (int[]){0}, 1, &id));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_stop_timeline(group));
    EXPECT(self->job.group == group);
}

/* A callback makes each call that would block. The request that it could not wait for lives on. */
SCENARIO(blocking_in_a_callback)
{
    blocking_caller self = {job_join(), trial_sum(1, 1000)};
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_BARRIER,
                     .callback = try_to_block,
                     .user = &self};

    EXPECT_OK(roundel_execute(self.job.group, &op));
    trial_finish(&self.incomplete);
    job_leave(&self.job);
}

SCENARIO(unnamed)
{
    job job = job_join();
    trial named = trial_sum(CALLS, 50);
    trial all[CALLS];

    for (int i = 0; i < CALLS; i++) {
        all[i] = trial_sum((uint64_t)i, 50);
        trial_prepare(&all[i], &job)->name = (i + job.rank) % 2 ? "" : NULL;
        EXPECT_OK(roundel_submit(job.group, &all[i].op, &all[i].request));
        if (i == 10 * job.rank)
            EXPECT_OK(roundel_submit(job.group, trial_prepare(&named, &job), &named.request));
    }
    EXPECT_OK(roundel_wait(named.request));
    trial_check(&named);
    for (int i = CALLS - 1; i >= 0; i--) {
        EXPECT_OK(roundel_wait(all[i].request));
        trial_check(&all[i]);
    }
    job_leave(&job);
}

/* Every rank sends to the next before it receives from the one before. */
SCENARIO(ordered_ring)
{
    job job = job_join();
    int received = -1;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_SEND,
                     .input = &job.rank,
                     .output = &received,
                     .count = 1,
                     .dtype = ROUNDEL_INT32,
                     .peer = (job.rank + 1) % job.size,
                     .ordered = 1};
    roundel_request *sending;

    EXPECT_OK(roundel_submit(job.group, &op, &sending));
    op.collective = ROUNDEL_RECEIVE;
    op.peer = (job.rank + job.size - 1) % job.size;
    EXPECT_OK(roundel_execute(job.group, &op));
    EXPECT_OK(roundel_wait(sending));
    EXPECT(received == op.peer);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* The last rank arrives when the test says so, and nobody may pass before. */
SCENARIO(barrier)
{
    job job = job_join();
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER, .name = "gate"};
    roundel_request *gate = NULL;
    trial other = trial_sum(1, 10);

    if (job.rank < job.size - 1)
        EXPECT_OK(roundel_submit(job.group, &op, &gate));
    trial_run(&other, &job);
    EXPECT(gate == NULL || !roundel_test(gate));
    EXPECT_OK(roundel_barrier(job.group, "checked"));
    EXPECT_OK(gate != NULL ? roundel_wait(gate) : roundel_execute(job.group, &op));
    job_leave(&job);
}

static void submit_held_back(roundel_status status, const char *message, void *user)
{
    (void)message;
    EXPECT(status == ROUNDEL_OK);
    for (trial *each = user; each->job != NULL; each++)
        EXPECT_OK(roundel_submit(each->job->group, &each->op, &each->request));
}

/* The sequencer's own submissions come from a callback, so all become ready in one turn. */
SCENARIO(fusion)
{
    static trial all[CALLS + 1];
    job job = job_join();
    roundel_op gate = {.struct_size = sizeof gate, .collective = ROUNDEL_BARRIER, .user = all};

    for (int i = 0; i < CALLS; i++) {
        all[i] = trial_sum((uint64_t)i, 256);
        all[i].op.dtype = i % 2 ? ROUNDEL_FLOAT32 : ROUNDEL_INT32;
        trial_prepare(&all[i], &job);
    }
    if (job.rank == 0)
        gate.callback = submit_held_back;
    else
        submit_held_back(ROUNDEL_OK, "", all);
    EXPECT_OK(roundel_execute(job.group, &gate));

    for (int i = 0; i < CALLS; i++) {
        EXPECT_OK(roundel_wait(all[i].request));
        trial_check(&all[i]);
    }
    printf("%d\n", (int)counters_of(&job).batches - 1);
    job_leave(&job);
}

SCENARIO(half_average)
{
    job job = job_join();
    uint16_t value = (uint16_t)reference_to_short_float(ROUNDEL_FLOAT16, 40000);

    EXPECT_OK(
        roundel_allreduce(job.group, "x", &value, &value, 1, ROUNDEL_FLOAT16, ROUNDEL_AVERAGE));
    printf("%g\n", reference_from_short_float(ROUNDEL_FLOAT16, value));
    job_leave(&job);
}

typedef struct resubmitter {
    roundel_group *group;
    int accepted;
    int completed;
} resubmitter;

static void resubmit(roundel_status status, const char *message, void *user)
{
    resubmitter *self = user;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_BARRIER,
                     .callback = resubmit,
                     .user = self};

    (void)status;
    (void)message;
    self->completed++;
    if (roundel_submit(self->group, &op, NULL) == ROUNDEL_OK)
        self->accepted++;
}

/* A callback submits again whatever happens, right through the shutdown. */
SCENARIO(submit_during_shutdown)
{
    job job = job_join();
    resubmitter self = {job.group, 1, 0};
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_BARRIER,
                     .callback = resubmit,
                     .user = &self};

    EXPECT_OK(roundel_submit(job.group, &op, NULL));
    job_leave(&job);
    EXPECT(self.completed == self.accepted);
}
