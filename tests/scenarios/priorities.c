/* Which operation completes first. Callbacks do the watching, since nothing moves while one runs.
 */
#include <semaphore.h>

#include "scenario.h"

enum {
    LARGE_COUNT = 4 << 20,
    /* More than all the small operations send. */
    UNDER_WAY_BYTES = 256 << 10,
    QUEUED = 5
};

typedef struct race {
    job job;
    int priority;
    bool large_is_done;
    bool large_was_under_way;
    bool overtook;
    /* Reduced by the small operations, so that all ranks stop after the same one. */
    int32_t satisfied;
    sem_t finished;
} race;

static void on_large(roundel_status status, const char *message, void *user)
{
    (void)message;
    EXPECT(status == ROUNDEL_OK);
    ((race *)user)->large_is_done = true;
}

static void on_small(roundel_status status, const char *message, void *user);

static void submit_small(race *self)
{
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .name = "small",
                     .input = &self->satisfied,
                     .output = &self->satisfied,
                     .count = 1,
                     .dtype = ROUNDEL_INT32,
                     .reduction = ROUNDEL_MIN,
                     .priority = self->priority,
                     .callback = on_small,
                     .user = self};

    EXPECT_OK(roundel_submit(self->job.group, &op, NULL));
}

static void on_small(roundel_status status, const char *message, void *user)
{
    race *self = user;

    (void)message;
    EXPECT(status == ROUNDEL_OK);
    if (self->satisfied) {
        sem_post(&self->finished);
        return;
    }
    self->overtook |= self->large_was_under_way && !self->large_is_done;
    self->large_was_under_way = counters_of(&self->job).sent_bytes > UNDER_WAY_BYTES;
    self->satisfied = self->overtook || self->large_is_done;
    submit_small(self);
}

/* Small operations of the given priority follow each other beside a large one. Prints whether one
 * was submitted after the large one had sent data, and still completed before it. */
SCENARIO(overtaking)
{
    race self = {.job = job_join(), .priority = number_in(argument)};
    trial large = trial_sum(1, LARGE_COUNT);

    large.op.dtype = ROUNDEL_FLOAT64;
    large.op.callback = on_large;
    large.op.user = &self;
    EXPECT(sem_init(&self.finished, 0, 0) == 0);
    trial_submit(&large, &self.job);
    submit_small(&self);
    EXPECT(sem_wait(&self.finished) == 0);
    trial_finish(&large);
    puts(self.overtook ? "overtook" : "waited");
    job_leave(&self.job);
}

static void print_priority(roundel_status status, const char *message, void *user)
{
    (void)message;
    EXPECT(status == ROUNDEL_OK);
    printf("%d\n", ((trial *)user)->op.priority);
}

static void submit_queue(roundel_status status, const char *message, void *user)
{
    trial *queue = user;

    (void)message;
    EXPECT(status == ROUNDEL_OK);
    for (int i = 0; i < QUEUED; i++)
        EXPECT_OK(roundel_submit(queue->job->group, &queue[i].op, &queue[i].request));
}

/* Operations become ready in one turn, with priorities around the argument. Prints those as they
 * complete. */
SCENARIO(queue_order)
{
    static const int offsets[QUEUED] = {-1, -2, 2, 0, 1};
    job job = job_join();
    trial queue[QUEUED];
    roundel_op gate = {.struct_size = sizeof gate, .collective = ROUNDEL_BARRIER, .user = queue};

    for (int i = 0; i < QUEUED; i++) {
        queue[i] = trial_sum((uint64_t)i, 3000);
        queue[i].op.priority = number_in(argument) + offsets[i];
        queue[i].op.callback = print_priority;
        queue[i].op.user = &queue[i];
        trial_prepare(&queue[i], &job);
    }
    if (job.rank == 0)
        gate.callback = submit_queue;
    else
        submit_queue(ROUNDEL_OK, "", queue);
    EXPECT_OK(roundel_execute(job.group, &gate));
    for (int i = 0; i < QUEUED; i++)
        trial_finish(&queue[i]);
    job_leave(&job);
}
