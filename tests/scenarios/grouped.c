/* Operations that travel together: grouped submits, and fusion of more than reductions. */
#include "scenario.h"
#include "words.h"

enum {
    ITEMS = 4,
    /* The item that is at fault. Those before and after it are sound. */
    ODD_ITEM = 2,
    BURST = 100
};

typedef struct op_group {
    trial items[ITEMS];
    roundel_op ops[ITEMS];
    roundel_request *requests[ITEMS];
} op_group;

static void prepare_op_group(op_group *self, const job *job)
{
    static const roundel_collective kinds[ITEMS] = {ROUNDEL_ALLREDUCE, ROUNDEL_ALLGATHER,
                                                    ROUNDEL_ALLREDUCE, ROUNDEL_BROADCAST};

    for (int i = 0; i < ITEMS; i++) {
        self->items[i] = trial_of(kinds[i], 10 + (uint64_t)i, 20 + i, 3);
        self->ops[i] = *trial_prepare(&self->items[i], job);
    }
}

static void run_op_group(op_group *self, const job *job)
{
    prepare_op_group(self, job);
    EXPECT_OK(roundel_submit_grouped(job->group, self->ops, ITEMS, self->requests));
    for (int i = 0; i < ITEMS; i++) {
        EXPECT_OK(roundel_wait(self->requests[i]));
        trial_check(&self->items[i]);
    }
}

/* The submit itself may give the failure, or else every request must. */
static void expect_all_to_fail(op_group *self, const job *job, int count, roundel_status wanted)
{
    roundel_status status = roundel_submit_grouped(job->group, self->ops, count, self->requests);

    for (int i = 0; i < count && status == ROUNDEL_OK; i++)
        PRINT_FAILURE(wanted, roundel_wait(self->requests[i]));
    if (status != ROUNDEL_OK)
        PRINT_FAILURE(wanted, status);
    for (int i = 0; i < ITEMS; i++)
        trial_check_untouched(&self->items[i]);
}

/* Rank 1 tries a faulty group. Had any of it been taken, the sound one would be a duplicate. */
SCENARIO(grouped_refusal)
{
    job job = job_join();
    op_group all;
    trial pending = trial_sum(1, 100);
    roundel_op *odd = &all.ops[ODD_ITEM];

    if (job.rank == 1) {
        trial_submit(&pending, &job);
        prepare_op_group(&all, &job);
        if (mentions(argument, "argument"))
            odd->input = NULL;
        else
            odd->name = mentions(argument, "pending") ? pending.name : all.items[1].name;
        expect_all_to_fail(&all, &job, ITEMS,
                           odd->input == NULL ? ROUNDEL_ERROR_INVALID : ROUNDEL_ERROR_DUPLICATE);
    }
    run_op_group(&all, &job);
    if (job.rank != 1)
        trial_submit(&pending, &job);
    trial_finish(&pending);
    EXPECT(counters_of(&job).operations == ITEMS + 1);
    job_leave(&job);
}

/* Rank 1's group differs in one item, or lacks the last. */
SCENARIO(grouped_mismatch)
{
    job job = job_join();
    op_group all;
    roundel_op *odd = &all.ops[ODD_ITEM];
    bool is_odd = job.rank == 1;
    const int64_t transposed[] = {3, 20 + ODD_ITEM};

    prepare_op_group(&all, &job);
    for (int i = 0; i < ITEMS; i++)
        all.ops[i].ordered = mentions(argument, "ordered");
    if (is_odd && mentions(argument, "dtype"))
        odd->dtype = ROUNDEL_INT32;
    if (is_odd && mentions(argument, "shape"))
        odd->shape = transposed;
    if (is_odd && mentions(argument, "name"))
        odd->name = "another";
    expect_all_to_fail(&all, &job, ITEMS - (is_odd && mentions(argument, "length")),
                       ROUNDEL_ERROR_MISMATCH);
    EXPECT(counters_of(&job).operations == 0);
    run_op_group(&all, &job);
    job_leave(&job);
}

/* Two dtypes in turn, with different first dimensions where the collective allows. */
static void prepare_burst(trial *all, const job *job, const char *argument)
{
    for (int i = 0; i < BURST; i++) {
        all[i] = trial_of(collective_in(argument), (uint64_t)i, 1 + i % 7, 5);
        all[i].op.dtype = i % 2 ? ROUNDEL_FLOAT32 : ROUNDEL_INT64;
        all[i].op.ordered = mentions(argument, "ordered");
        all[i].op.root = 1;
        all[i].spread = UNEVEN;
        trial_prepare(&all[i], job);
    }
}

/* Prints how many batches the group made. */
SCENARIO(grouped_fusion)
{
    static trial all[BURST];
    static roundel_op ops[BURST];
    roundel_request *requests[BURST];
    job job = job_join();

    prepare_burst(all, &job, argument);
    for (int i = 0; i < BURST; i++)
        ops[i] = all[i].op;
    EXPECT_OK(roundel_submit_grouped(job.group, ops, BURST, requests));
    for (int i = 0; i < BURST; i++) {
        all[i].request = requests[i];
        trial_finish(&all[i]);
    }
    printf("%d\n", (int)counters_of(&job).batches);
    job_leave(&job);
}

static void submit_burst(roundel_status status, const char *message, void *user)
{
    trial *all = user;

    (void)message;
    EXPECT(status == ROUNDEL_OK);
    for (int i = 0; i < BURST; i++)
        EXPECT_OK(roundel_submit(all->job->group, &all[i].op, &all[i].request));
}

/* Likewise for separate submits. The sequencer's come last and from a callback, so all become ready
 * in one turn. */
SCENARIO(burst_fusion)
{
    static trial all[BURST];
    job job = job_join();
    roundel_op gate = {.struct_size = sizeof gate, .collective = ROUNDEL_BARRIER, .user = all};

    prepare_burst(all, &job, argument);
    if (job.rank == 0)
        gate.callback = submit_burst;
    else
        submit_burst(ROUNDEL_OK, "", all);
    EXPECT_OK(roundel_execute(job.group, &gate));

    for (int i = 0; i < BURST; i++)
        trial_finish(&all[i]);
    printf("%d\n", (int)counters_of(&job).batches - 1);
    job_leave(&job);
}
