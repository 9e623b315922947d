/* Who starts MPI and who ends it, and what a program that owns it can get wrong. */
#include <mpi.h>
#include <pthread.h>

#include "scenario.h"

static int start_mpi(int level)
{
    int granted;
    int rank;

    MPI_Init_thread(NULL, NULL, level, &granted);
    EXPECT(granted == level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static roundel_status join_on(MPI_Comm communicator, roundel_group **out)
{
    roundel_config config = {.struct_size = sizeof config, .mpi_comm = &communicator};

    return roundel_init(&config, out);
}

static void run_round_on(MPI_Comm communicator, uint64_t seed)
{
    job job = {.value_kind = EXACT};

    MPI_Comm_rank(communicator, &job.rank);
    MPI_Comm_size(communicator, &job.size);
    EXPECT_OK(join_on(communicator, &job.group));
    EXPECT(roundel_rank(job.group) == job.rank && roundel_size(job.group) == job.size);

    for (roundel_collective each = ROUNDEL_ALLREDUCE; each <= ROUNDEL_REDUCE; each++) {
        trial next = trial_of(each, seed + each, 3001, 5);

        if (each != ROUNDEL_BARRIER)
            trial_run(&next, &job);
    }
    job_leave(&job);
}

/* The even and the odd ranks form a job each, in reverse order. Prints the sum of a half's ranks.
 */
SCENARIO(two_rounds_on_halves)
{
    int rank = start_mpi(MPI_THREAD_MULTIPLE);
    MPI_Request catch_all;
    MPI_Errhandler handler;
    MPI_Comm half;
    int caught = -1;
    int place;
    int sum;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &place);
    /* It would take any message that Roundel sent on the program's own communicator. */
    MPI_Irecv(&caught, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &catch_all);

    run_round_on(half, 100 + (uint64_t)(rank % 2) * 10);
    run_round_on(half, 200 + (uint64_t)(rank % 2) * 10);

    MPI_Send(&rank, 1, MPI_INT, place, 0, half);
    MPI_Wait(&catch_all, MPI_STATUS_IGNORE);
    EXPECT(caught == rank);
    MPI_Comm_get_errhandler(half, &handler);
    EXPECT(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);

    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
    printf("%d\n", sum);
    MPI_Comm_free(&half);
    MPI_Finalize();
}

/* The argument is the one rank whose level is too low. MPI must still work after the refusal. */
SCENARIO(low_thread_level)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    roundel_group *group;

    EXPECT(rank != NULL);
    start_mpi(strcmp(rank, argument) == 0 ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE);
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, join_on(MPI_COMM_WORLD, &group));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

SCENARIO(unusable_communicators)
{
    roundel_group *group;

    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, join_on(MPI_COMM_WORLD, &group));
    start_mpi(MPI_THREAD_MULTIPLE);
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, join_on(MPI_COMM_NULL, &group));
    MPI_Finalize();
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, join_on(MPI_COMM_WORLD, &group));
}

SCENARIO(init_after_finalize)
{
    roundel_group *group;

    start_mpi(MPI_THREAD_MULTIPLE);
    MPI_Finalize();
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_init(NULL, &group));
}

SCENARIO(finalize_too_soon)
{
    start_mpi(MPI_THREAD_MULTIPLE);

    job job = job_join();
    /* A tiny tensor would travel with the negotiation, and so without MPI. */
    static int values[1 << 14];

    MPI_Finalize();
    EXPECT(roundel_allreduce(job.group, "late", values, values, sizeof values / sizeof *values,
                             ROUNDEL_INT32, ROUNDEL_SUM) != ROUNDEL_OK);
    puts(roundel_last_error());
    (void)roundel_shutdown(job.group);
}

/* The last rank never calls Roundel. The others' call to MPI stays pending, so none finalizes. */
SCENARIO(one_stays_away)
{
    int rank = start_mpi(MPI_THREAD_MULTIPLE);
    roundel_group *group;
    MPI_Comm spare;
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &spare);
    if (rank < size - 1)
        PRINT_FAILURE(ROUNDEL_ERROR_TIMEOUT, join_on(spare, &group));
    MPI_Barrier(MPI_COMM_WORLD);
}

SCENARIO(recovery_refused)
{
    job job = job_join();
    trial sum = trial_sum(1, 1000);

    job.value_kind = EXACT;
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_recover(&job.group));
    trial_run(&sum, &job);
    job_leave(&job);
}

SCENARIO(refused)
{
    roundel_group *group;

    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_init(NULL, &group));
}

static void print_state_and_finalize(void)
{
    int ended;

    MPI_Finalized(&ended);
    puts(ended ? "finalized" : "running");
    if (!ended)
        MPI_Finalize();
}

/* Exit handlers run in reverse order, so this one sees what Roundel's has done. */
SCENARIO(state_at_exit)
{
    EXPECT(atexit(print_state_and_finalize) == 0);
    if (strcmp(argument, "owned") == 0)
        start_mpi(MPI_THREAD_MULTIPLE);

    for (int round = 0; round < 2; round++) {
        job job = job_join();

        EXPECT_OK(roundel_barrier(job.group, NULL));
        if (round == 0 || strcmp(argument, "left_open") != 0)
            job_leave(&job);
    }
}

static int print_finalizing_thread(MPI_Comm communicator, int key, void *value, void *state)
{
    int is_main;

    (void)communicator;
    (void)key;
    (void)value;
    (void)state;
    MPI_Is_thread_main(&is_main);
    puts(is_main ? "the thread that started MPI" : "another thread");
    return MPI_SUCCESS;
}

static void *join_job(void *out)
{
    *(job *)out = job_join();
    return NULL;
}

/* Python joins like this. MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
SCENARIO(joined_by_a_thread_that_ends)
{
    trial sum = trial_sum(1, 1000);
    pthread_t thread;
    job job;
    int key;

    EXPECT(pthread_create(&thread, NULL, join_job, &job) == 0);
    EXPECT(pthread_join(thread, NULL) == 0);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, print_finalizing_thread, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    job.value_kind = EXACT;
    trial_run(&sum, &job);
    job_leave(&job);
}

static const char *claimed_version;

/* The module's call comes here, as it would to another MPI that the program was linked with. */
__attribute__((visibility("default"))) int MPI_Get_library_version(char *version, int *resultlen)
{
    if (claimed_version == NULL)
        return PMPI_Get_library_version(version, resultlen);
    *resultlen = snprintf(version, MPI_MAX_LIBRARY_VERSION_STRING, "%s", claimed_version);
    return MPI_SUCCESS;
}

SCENARIO(linked_with)
{
    claimed_version = argument;
    refused("");
}
