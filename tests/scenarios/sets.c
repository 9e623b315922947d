/* Process sets that come and go, and that do not wait for each other. */
#include <pthread.h>

#include "scenario.h"
#include "words.h"

enum {
    STEPS = 30
};

static trial step_on(const member_set *members, int step)
{
    static const roundel_collective kinds[] = {ROUNDEL_ALLREDUCE,      ROUNDEL_ALLGATHER,
                                               ROUNDEL_ALLTOALL,       ROUNDEL_BROADCAST,
                                               ROUNDEL_REDUCE_SCATTER, ROUNDEL_SPARSE_ALLREDUCE};
    trial made = trial_of(kinds[step % 6], (uint64_t)step, 1 + step * step % 400, 9);

    made.member_set = members;
    made.spread = UNEVEN;
    made.op.root = members->ranks[step % members->count];
    return made;
}

static void submit_if_member(trial *self, const job *job)
{
    if (trial_involves(self, job))
        trial_submit(self, job);
}

static void finish_if_submitted(trial *self)
{
    if (self->request != NULL)
        trial_finish(self);
}

static member_set add_random_member_set(const job *job, uint64_t *random)
{
    uint64_t mask = 1 + random_next(random) % ((UINT64_C(1) << job->size) - 1);
    int ranks[64];
    int count = 0;

    for (int rank = job->size - 1; rank >= 0; rank--) {
        if (mask >> rank & 1)
            ranks[count++] = rank;
    }
    return member_set_add(job, ranks, count);
}

/* Each set outlives the next one's birth. Operations with one name wait on both, and on the whole
 * job, while sets change. Prints the ids. */
SCENARIO(sets_come_and_go)
{
    job job = job_join();
    uint64_t random = 1;
    member_set older = add_random_member_set(&job, &random);

    for (int step = 0; step < STEPS; step++) {
        trial on_all = trial_sum((uint64_t)step, 20000);
        trial on_older = step_on(&older, step);

        trial_submit(&on_all, &job);
        submit_if_member(&on_older, &job);

        member_set newer = add_random_member_set(&job, &random);
        trial on_newer = step_on(&newer, step);

        if (job.rank % 2 == 0)
            submit_if_member(&on_newer, &job);
        finish_if_submitted(&on_older);
        member_set_remove(&older, &job);
        if (job.rank % 2 == 1)
            submit_if_member(&on_newer, &job);
        finish_if_submitted(&on_newer);
        trial_finish(&on_all);
        printf("%d\n", newer.process_set);
        older = newer;
    }
    /* A shutdown ends the group, so ranks outside the last set wait for those in it. */
    EXPECT_OK(roundel_barrier(job.group, NULL));
    member_set_free(&older);
    job_leave(&job);
}

/* Keeps a set's links full until all of its members have seen the request complete. */
static void reduce_until(const job *job, const member_set *members, const roundel_request *request)
{
    enum {
        COUNT = 1 << 18
    };
    int32_t *data = allocate(COUNT * sizeof(int32_t));
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .input = data,
                     .output = data,
                     .count = COUNT,
                     .dtype = ROUNDEL_INT32,
                     .reduction = ROUNDEL_MIN,
                     .process_set = members->process_set};

    while (data[0] == 0) {
        data[0] = roundel_test(request);
        EXPECT_OK(roundel_execute(job->group, &op));
    }
    free(data);
}

/* Of five ranks, 1 to 3 work on their set when the test says so. Ranks 0 and 4 are "busy" with
 * theirs, or else wait for the test. With "stalled", ranks 0 and 1 wait for rank 4 on a third. */
SCENARIO(set_goes_alone)
{
    job job = job_join();
    member_set workers = member_set_add(&job, (const int[]){1, 2, 3}, 3);
    member_set others = member_set_add(&job, (const int[]){0, 4}, 2);
    member_set mixed = member_set_add(&job, (const int[]){0, 1, 4}, 3);
    trial stalled = step_on(&mixed, 6);
    trial end = trial_sum(STEPS, 10);
    bool works = member_set_place(&workers, job.rank) >= 0;
    bool busy = !works && mentions(argument, "busy");

    stalled.op.ordered = mentions(argument, "ordered");
    if (mentions(argument, "stalled") && job.rank != 4)
        submit_if_member(&stalled, &job);
    EXPECT_OK(roundel_barrier(job.group, "ready"));
    if (busy)
        puts("ready");
    else
        pause_for_test("ready");

    for (int step = 0; step < STEPS && works; step++) {
        trial each = step_on(&workers, step);

        trial_run(&each, &job);
    }
    if (works) {
        EXPECT(stalled.request == NULL || !roundel_test(stalled.request));
        puts("done");
    }

    if (mentions(argument, "stalled") && job.rank == 4)
        trial_submit(&stalled, &job);
    trial_submit(&end, &job);
    if (busy)
        reduce_until(&job, &others, end.request);
    finish_if_submitted(&stalled);
    trial_finish(&end);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    member_set_free(&workers);
    member_set_free(&others);
    member_set_free(&mixed);
    job_leave(&job);
}

/* Ranks 1 and 2 wait for rank 3 when the set goes, in an operation or in a "join". Then they try
 * it again. */
SCENARIO(set_removed_while_pending)
{
    job job = job_join();
    member_set removed = member_set_add(&job, (const int[]){1, 2, 3}, 3);
    trial waiting = step_on(&removed, 6);
    trial elsewhere = trial_sum(6, 500);
    bool waits = job.rank == 1 || job.rank == 2;
    roundel_op op = {
        .struct_size = sizeof op, .collective = ROUNDEL_JOIN, .process_set = removed.process_set};

    if (waits) {
        trial_prepare(&waiting, &job);
        op = mentions(argument, "join") ? op : waiting.op;
        EXPECT_OK(roundel_submit(job.group, &op, &waiting.request));
        trial_submit(&elsewhere, &job);
    }
    EXPECT_OK(roundel_remove_process_set(job.group, removed.process_set));
    if (waits) {
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_wait(waiting.request));
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
        trial_check_untouched(&waiting);
    } else {
        trial_submit(&elsewhere, &job);
    }
    trial_finish(&elsewhere);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    member_set_free(&removed);
    job_leave(&job);
}

/* Ranks 1 and 2 are in an ordered operation, which rank 3 submits only after the attempt. */
SCENARIO(set_removed_while_ordered)
{
    job job = job_join();
    member_set kept = member_set_add(&job, (const int[]){1, 2, 3}, 3);
    trial step = step_on(&kept, 6);

    step.op.ordered = 1;
    if (job.rank != 3)
        submit_if_member(&step, &job);
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_remove_process_set(job.group, kept.process_set));
    if (job.rank == 3)
        submit_if_member(&step, &job);
    finish_if_submitted(&step);
    member_set_remove(&kept, &job);
    job_leave(&job);
}

typedef struct removal {
    const job *job;
    int process_set;
} removal;

static void *remove_or_use_set(void *argument)
{
    const removal *self = argument;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_BARRIER,
                     .process_set = self->process_set,
                     .ordered = 1};
    roundel_status status = roundel_remove_process_set(self->job->group, self->process_set);

    if (status == ROUNDEL_ERROR_DUPLICATE) {
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(self->job->group, &op));
        status = roundel_barrier(self->job->group, "refused");
    }
    EXPECT_OK(status);
    return NULL;
}

/* Two threads of rank 1 remove a set. The later one thereby learns that a removal is pending, and
 * uses the set. The other ranks remove it only after that. */
SCENARIO(ordered_while_set_is_removed)
{
    job job = job_join();
    member_set removed = member_set_add(&job, (const int[]){1, 2}, 2);
    removal removing = {&job, removed.process_set};
    pthread_t other;

    if (job.rank == 1)
        EXPECT(pthread_create(&other, NULL, remove_or_use_set, &removing) == 0);
    else
        EXPECT_OK(roundel_barrier(job.group, "refused"));
    remove_or_use_set(&removing);
    if (job.rank == 1)
        pthread_join(other, NULL);
    member_set_free(&removed);
    job_leave(&job);
}

/* Rank 1 lists other ranks, or removes another set. */
SCENARIO(set_mismatch)
{
    job job = job_join();
    member_set first = member_set_add(&job, (const int[]){0, 1}, 2);
    member_set second = member_set_add(&job, (const int[]){1, 2}, 2);
    const int ranks[] = {0, job.rank == 1 ? 1 : 2};
    int id = job.rank == 1 ? first.process_set : second.process_set;

    PRINT_FAILURE(ROUNDEL_ERROR_MISMATCH, mentions(argument, "add")
                                              ? roundel_add_process_set(job.group, ranks, 2, &id)
                                              : roundel_remove_process_set(job.group, id));

    member_set third = member_set_add(&job, (const int[]){0, 2}, 2);
    member_set *all[] = {&first, &second, &third};
    for (int i = 0; i < 3; i++) {
        trial each = step_on(all[i], 6);

        submit_if_member(&each, &job);
        finish_if_submitted(&each);
        member_set_remove(all[i], &job);
    }
    job_leave(&job);
}
