/* Arguments that cannot work, and allocators that give nothing. The job must outlive them all. */
#include "scenario.h"
#include "words.h"

/* The same name is free again, and the links are in step. */
static void expect_job_to_go_on(job *job, roundel_collective collective)
{
    trial again = trial_of(collective, 1, 30, 2);

    again.spread = UNEVEN;
    trial_run(&again, job);
    EXPECT_OK(roundel_barrier(job->group, NULL));
    job_leave(job);
}

/* For three ranks, and an input of six rows. */
static void corrupt_splits(roundel_op *op, const char *argument)
{
    static const int64_t too_many[] = {2, 2, 3};
    static const int64_t too_few[] = {2, 2, 1};
    static const int64_t negative[] = {4, -1, 3};
    static const int64_t wrapping[] = {INT64_MAX, INT64_MAX, 8};
    static const int64_t two[] = {3, 3};
    static const int64_t five_rows[] = {5, 2};

    op->split_count = mentions(argument, "count") ? 2 : 3;
    op->splits = mentions(argument, "too_many") ? too_many : two;
    op->splits = mentions(argument, "too_few") ? too_few : op->splits;
    op->splits = mentions(argument, "negative") ? negative : op->splits;
    op->splits = mentions(argument, "wrapping") ? wrapping : op->splits;
    if (mentions(argument, "indivisible")) {
        op->splits = NULL;
        op->split_count = 0;
        op->shape = five_rows;
        op->count = 0;
    }
}

/* Rank 1 gives splits or an index that do not fit. */
SCENARIO(bad_list)
{
    job job = job_join();
    trial bad = trial_of(collective_in(argument), 1, 2, 2);
    const int64_t indices[] = {5, mentions(argument, "negative") ? -7 : bad.op.table_rows};

    bad.allocated = true;
    bad.op.ordered = mentions(argument, "ordered");

    roundel_op op = *trial_prepare(&bad, &job);
    if (job.rank == 1 && op.collective == ROUNDEL_ALLTOALL)
        corrupt_splits(&op, argument);
    else if (job.rank == 1)
        op.indices = indices;
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    trial_check_untouched(&bad);
    expect_job_to_go_on(&job, op.collective);
}

/* Rank 3, or a "negative" one, is the root for the set of ranks 0 to 2: on all of them, or on rank
 * 1 "alone". */
SCENARIO(root_outside_set)
{
    job job = job_join();
    member_set members = member_set_add(&job, (const int[]){0, 1, 2}, 3);
    trial bad = trial_of(collective_in(argument), 1, 10, 2);

    bad.member_set = &members;
    if (trial_involves(&bad, &job)) {
        roundel_op op = *trial_prepare(&bad, &job);

        if (job.rank == 1 || !mentions(argument, "alone"))
            op.root = mentions(argument, "negative") ? -3 : 3;
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
        trial_check_untouched(&bad);
    }
    member_set_free(&members);
    expect_job_to_go_on(&job, bad.op.collective);
}

/* Rank 1 alone names a set that it is not in, one that never was, and peers that do not exist. Then
 * all list a rank twice in a new set. */
SCENARIO(bad_address)
{
    job job = job_join();
    member_set others = member_set_add(&job, (const int[]){0, 2}, 2);
    const int sets[] = {others.process_set, 77};
    trial bad = trial_sum(1, 10);
    roundel_op op = *trial_prepare(&bad, &job);

    for (int i = 0; i < 2 && job.rank == 1; i++) {
        op.process_set = sets[i];
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    }
    for (int i = 0; i < 2 && job.rank == 1; i++) {
        op.collective = i == 0 ? ROUNDEL_SEND : ROUNDEL_RECEIVE;
        op.peer = i == 0 ? job.size : -1;
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    }
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID,
                  roundel_add_process_set(job.group, (const int[]){2, 0, 2}, 3, &op.process_set));
    trial_check_untouched(&bad);
    member_set_free(&others);
    expect_job_to_go_on(&job, ROUNDEL_ALLREDUCE);
}

/* Rank 1 has a fixed output, which the others' rows do not fit. They get their results. */
SCENARIO(output_does_not_fit)
{
    job job = job_join();
    trial uneven = trial_of(collective_in(argument), 1, 3000, 20);

    uneven.spread = ONE_EMPTY;
    uneven.seed = mentions(argument, "empty") ? 1 : 2;

    roundel_op op = *trial_prepare(&uneven, &job);
    if (job.rank == 1) {
        size_t copies = op.collective == ROUNDEL_ALLGATHER ? (size_t)job.size : 1;
        size_t bytes = copies * (size_t)op.count * sizeof(float);
        char *output = allocate(bytes + 1);

        op.allocate = NULL;
        op.output = output;
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
        EXPECT(output[0] == 0 && memcmp(output, output + 1, bytes) == 0);
        trial_check_untouched(&uneven);
        free(output);
    } else {
        EXPECT_OK(roundel_execute(job.group, &op));
        trial_check(&uneven);
    }
    expect_job_to_go_on(&job, op.collective);
}

static void *give_back_user(roundel_result result, const int64_t *shape, int dimensions,
                            size_t bytes, void *user)
{
    (void)result, (void)shape, (void)dimensions, (void)bytes;
    return user;
}

/* Three ranks gather 1, 2 and 3 rows in place. Rank 1 has its input where it would be if all gave
 * two, which is also how many rows there are in all. */
SCENARIO(input_in_another_ranks_rows)
{
    job job = job_join();
    const int32_t expected[] = {0, 10, 11, 20, 21, 22};
    const int starts[] = {0, 2, 3};
    int32_t rows[6] = {0};
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLGATHER,
                     .input = rows + starts[job.rank],
                     .output = rows,
                     .count = job.rank + 1,
                     .dtype = ROUNDEL_INT32,
                     .user = rows};

    for (int i = 0; i <= job.rank; i++)
        rows[starts[job.rank] + i] = 10 * job.rank + i;
    op.allocate = job.rank != 1 || mentions(argument, "allocator") ? give_back_user : NULL;
    if (job.rank == 1) {
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    } else {
        EXPECT_OK(roundel_execute(job.group, &op));
        EXPECT(memcmp(rows, expected, sizeof rows) == 0);
    }
    expect_job_to_go_on(&job, op.collective);
}

static struct {
    roundel_allocator otherwise;
    roundel_result refused;
} refusing_allocator;

static void *refuse_one_result(roundel_result result, const int64_t *shape, int dimensions,
                               size_t bytes, void *user)
{
    if (result == refusing_allocator.refused)
        return NULL;
    return refusing_allocator.otherwise(result, shape, dimensions, bytes, user);
}

/* Rank 1 has no memory for the values, or the "indices", of the first of two operations that may
 * share a batch. */
SCENARIO(allocator_refuses)
{
    job job = job_join();
    trial both[2];
    roundel_op ops[2];
    roundel_request *requests[2];

    for (uint64_t i = 0; i < 2; i++) {
        both[i] =
            trial_of(collective_in(argument), i + 1, mentions(argument, "large") ? 9000 : 9, 20);
        both[i].allocated = true;
        both[i].spread = UNEVEN;
        ops[i] = *trial_prepare(&both[i], &job);
    }
    if (job.rank == 1) {
        refusing_allocator.otherwise = ops[0].allocate;
        refusing_allocator.refused =
            mentions(argument, "indices") ? ROUNDEL_RESULT_INDICES : ROUNDEL_RESULT_VALUES;
        ops[0].allocate = refuse_one_result;
    }

    EXPECT_OK(roundel_submit_grouped(job.group, ops, 2, requests));
    if (job.rank == 1) {
        PRINT_FAILURE(ROUNDEL_ERROR_NO_MEMORY, roundel_wait(requests[0]));
        trial_discard(&both[0]);
    }
    for (int i = job.rank == 1; i < 2; i++) {
        both[i].request = requests[i];
        trial_finish(&both[i]);
    }
    expect_job_to_go_on(&job, ops[0].collective);
}

/* Rank 1 runs as far ahead as it may, and one further. The others then catch up. */
SCENARIO(too_many_pending)
{
    job job = job_join();
    roundel_request **requests = allocate(ROUNDEL_MAX_PENDING * sizeof(roundel_request *));
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER};
    trial excess = trial_sum(1, 100);
    trial again = excess;

    if (job.rank != 1)
        pause_for_test("behind");
    for (int i = 0; i < ROUNDEL_MAX_PENDING; i++)
        EXPECT_OK(roundel_submit(job.group, &op, &requests[i]));
    if (job.rank == 1) {
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID,
                      roundel_execute(job.group, trial_prepare(&excess, &job)));
        trial_check_untouched(&excess);
    }
    for (int i = 0; i < ROUNDEL_MAX_PENDING; i++)
        EXPECT_OK(roundel_wait(requests[i]));
    trial_run(&again, &job);
    free(requests);
    job_leave(&job);
}
