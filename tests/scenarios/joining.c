/* Ranks that run out of data at different times. */
#include "scenario.h"
#include "words.h"

static roundel_op join_into(int *last_rank)
{
    return (roundel_op){
        .struct_size = sizeof(roundel_op), .collective = ROUNDEL_JOIN, .output = last_rank};
}

static int join_and_wait(const job *job)
{
    int last_rank = -1;
    roundel_op op = join_into(&last_rank);

    EXPECT_OK(roundel_execute(job->group, &op));
    return last_rank;
}

static void train_one_step(const job *job, const member_set *members, uint64_t step, bool named)
{
    trial gradients[] = {trial_of(ROUNDEL_ALLREDUCE, 10 * step, 300, 20),
                         trial_of(ROUNDEL_SPARSE_ALLREDUCE, 10 * step + 1, 200, 8),
                         trial_of(ROUNDEL_ALLREDUCE, 10 * step + 2, 1, 20),
                         trial_of(ROUNDEL_ALLGATHER, 10 * step + 3, 4, 2)};
    const char *names[] = {"kernel", "embedding", "bias", "losses"};

    gradients[0].op.reduction = ROUNDEL_AVERAGE;
    gradients[1].op.reduction = ROUNDEL_AVERAGE;
    for (int i = 0; i < 4; i++) {
        gradients[i].member_set = members;
        gradients[i].spread = UNEVEN;
        trial_prepare(&gradients[i], job)->name = named ? names[i] : NULL;
        EXPECT_OK(roundel_submit(job->group, &gradients[i].op, &gradients[i].request));
    }
    for (int i = 0; i < 4; i++)
        trial_finish(&gradients[i]);
}

/* Three ranks take 3, 5 and 0 steps, and each epoch passes those on to the next rank. So unnamed
 * calls must match again after ranks have made different numbers of them. Prints the last ranks. */
SCENARIO(uneven_epochs)
{
    static const int steps[] = {3, 5, 0};
    job job = job_join();
    member_set all = member_set_of_all(&job);

    for (int epoch = 0; epoch < 3; epoch++) {
        for (int step = 0; step < steps[(job.rank + 3 - epoch) % 3]; step++) {
            for (int rank = 0; rank < 3; rank++)
                all.joined[rank] = step >= steps[(rank + 3 - epoch) % 3];
            train_one_step(&job, &all, 10 * (uint64_t)epoch + (uint64_t)step,
                           !mentions(argument, "unnamed"));
        }
        printf("%d\n", join_and_wait(&job));
    }
    train_one_step(&job, NULL, 99, false);
    member_set_free(&all);
    job_leave(&job);
}

/* A neutral value that was scaled, or a zero in its place, would win or spoil each of these. */
static void reduce_beside_joined_rank(const job *job, int order)
{
    static const struct {
        roundel_reduction reduction;
        double prescale, sign, wanted[2];
    } cases[] = {
        {ROUNDEL_MIN, 2, 1, {4, 6}},       {ROUNDEL_MIN, -2, -1, {4, 6}},
        {ROUNDEL_MAX, 2, -1, {-4, -6}},    {ROUNDEL_MAX, -2, 1, {-4, -6}},
        {ROUNDEL_PRODUCT, 2, 1, {32, 72}}, {ROUNDEL_AVERAGE, 3, 1, {6, 9}},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        /* The two ranks give 2 and 6, and 4 and 3. */
        double reals[] = {cases[i].sign * (order ? 4 : 2), cases[i].sign * (order ? 3 : 6)};
        int32_t integers[] = {(int32_t)reals[0], (int32_t)reals[1]};
        roundel_op op = {.struct_size = sizeof op,
                         .collective = ROUNDEL_ALLREDUCE,
                         .count = 2,
                         .reduction = cases[i].reduction,
                         .prescale = cases[i].prescale,
                         .postscale = 5};

        op.input = op.output = reals;
        op.dtype = ROUNDEL_FLOAT64;
        EXPECT_OK(roundel_execute(job->group, &op));
        op.input = op.output = integers;
        op.dtype = ROUNDEL_INT32;
        EXPECT_OK(roundel_execute(job->group, &op));
        for (int j = 0; j < 2; j++)
            EXPECT(reals[j] == 5 * cases[i].wanted[j] && integers[j] == 5 * cases[i].wanted[j]);
    }
}

/* The argument is the one of three ranks that joins. */
SCENARIO(joined_is_neutral)
{
    job job = job_join();
    int joined = number_in(argument);

    if (job.rank != joined) {
        reduce_beside_joined_rank(&job, job.rank == (joined + 1) % 3);
        EXPECT_OK(roundel_barrier(job.group, "without one"));
    }
    EXPECT(join_and_wait(&job) != joined);
    job_leave(&job);
}

/* Rank 1 has joined, and the others need it as a root, or to add a "set". */
SCENARIO(joined_is_needed)
{
    job job = job_join();
    member_set all = member_set_of_all(&job);
    int id;

    all.joined[1] = true;
    if (job.rank != 1 && mentions(argument, "set")) {
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID,
                      roundel_add_process_set(job.group, (const int[]){0, 2}, 2, &id));
    } else if (job.rank != 1) {
        trial rooted = trial_of(collective_in(argument), 1, 10, 2);

        rooted.op.root = 1;
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID,
                      roundel_execute(job.group, trial_prepare(&rooted, &job)));
        trial_check_untouched(&rooted);
    }
    if (job.rank != 1)
        train_one_step(&job, &all, 1, true);
    EXPECT(join_and_wait(&job) != 1);
    member_set_free(&all);

    member_set added = member_set_add(&job, (const int[]){0, 2}, 2);
    member_set_remove(&added, &job);
    job_leave(&job);
}

/* Rank 1 joins the whole job and tries to go on there, which fails, and on a set, which works. */
SCENARIO(joined_goes_on)
{
    job job = job_join();
    member_set same_ranks = member_set_add(&job, (const int[]){0, 1, 2}, 3);
    roundel_op op = join_into(NULL);
    roundel_request *joining = NULL;

    if (job.rank == 1) {
        trial late = trial_sum(2, 10);

        EXPECT_OK(roundel_submit(job.group, &op, &joining));
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID,
                      roundel_execute(job.group, trial_prepare(&late, &job)));
        trial_check_untouched(&late);
        EXPECT(!roundel_test(joining));
    }
    train_one_step(&job, &same_ranks, 1, true);
    EXPECT_OK(job.rank == 1 ? roundel_wait(joining) : roundel_execute(job.group, &op));
    train_one_step(&job, NULL, 2, true);
    member_set_free(&same_ranks);
    job_leave(&job);
}

/* It is small enough for an eager message, which a placeholder for it could not answer. */
SCENARIO(joined_beside_zero_rows)
{
    job job = job_join();
    member_set all = member_set_of_all(&job);
    trial table = trial_of(ROUNDEL_ALLREDUCE, 1, 200, 2);

    all.joined[1] = true;
    table.member_set = &all;
    table.op.skips_zero_rows = 1;
    table.rarity = 20;
    if (job.rank != 1)
        trial_run(&table, &job);
    EXPECT(join_and_wait(&job) != 1);
    member_set_free(&all);
    job_leave(&job);
}

/* The others' operations are already waiting when rank 1 joins. */
SCENARIO(join_releases_waiters)
{
    job job = job_join();
    member_set all = member_set_of_all(&job);
    trial waiting = trial_of(collective_in(argument), 1, 50, 3);

    all.joined[1] = true;
    waiting.member_set = &all;
    if (job.rank != 1)
        trial_submit(&waiting, &job);
    EXPECT_OK(roundel_barrier(job.group, "submitted"));
    if (job.rank != 1)
        trial_finish(&waiting);
    EXPECT(join_and_wait(&job) != 1);
    member_set_free(&all);
    job_leave(&job);
}
