/* What is left to MPI's own collectives, and in which calls. */
#include <inttypes.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>

#include "scenario.h"

enum {
    /* Ranks always tell each other their row counts by our schedules. Those come to less than this,
     * and every tensor here to more. */
    SIZES_BYTES = 200
};

static atomic_int allreduce_calls;
static atomic_bool exits_in_allreduce;
static atomic_bool fails_in_allreduce;

/* MPI's profiling interface: the module's calls come here first. */
__attribute__((visibility("default"))) int MPI_Allreduce(const void *sendbuf, void *recvbuf,
                                                         int count, MPI_Datatype datatype,
                                                         MPI_Op op, MPI_Comm comm)
{
    if (exits_in_allreduce)
        _exit(EXIT_SUCCESS);
    if (fails_in_allreduce)
        return MPI_ERR_TRUNCATE;
    allreduce_calls++;
    return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

/* Prints how many calls of MPI one sum of so many floats took. */
SCENARIO(count_calls)
{
    job job = job_join();
    trial sum = trial_sum(1, number_in(argument));

    job.value_kind = EXACT;
    trial_run(&sum, &job);
    printf("%d\n", allreduce_calls);
    job_leave(&job);
}

/* Runs a trial, and prints its label if Roundel's own schedules sent its data. */
static void print_if_scheduled(const job *job, const char *label, trial next)
{
    uint64_t before = counters_of(job).sent_bytes;

    if (trial_involves(&next, job))
        trial_run(&next, job);
    if (counters_of(job).sent_bytes > before + SIZES_BYTES)
        puts(label);
}

SCENARIO(own_schedules)
{
    job job = job_join();
    trial urgent = trial_sum(1, 500);
    trial ordered = trial_sum(2, 500);
    trial narrowed = trial_sum(3, 500);
    trial send = trial_of(ROUNDEL_SEND, 4, 100, 5);
    trial crowded = trial_of(ROUNDEL_SPARSE_ALLREDUCE, 5, 3000, 5);

    job.value_kind = EXACT;
    for (roundel_collective each = ROUNDEL_ALLREDUCE; each <= ROUNDEL_REDUCE; each++) {
        if (each != ROUNDEL_BARRIER)
            print_if_scheduled(&job, "plain", trial_of(each, 10 + each, 100, 5));
    }
    urgent.op.priority = 1;
    print_if_scheduled(&job, "urgent", urgent);
    ordered.op.ordered = 1;
    print_if_scheduled(&job, "ordered", ordered);
    narrowed.op.wire_dtype = ROUNDEL_FLOAT16;
    print_if_scheduled(&job, "wire_dtype", narrowed);
    send.op.peer = 1;
    print_if_scheduled(&job, "send", send);
    print_if_scheduled(&job, "dense_sparse", crowded);
    print_if_scheduled(&job, "thin_sparse", trial_of(ROUNDEL_SPARSE_ALLREDUCE, 6, 2, 100));
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* Prints a digest of sums whose bits depend on their order. */
SCENARIO(digest_of_sums)
{
    job job = job_join();
    sample sample = {ROUNDEL_FLOAT32, MIXED, .seed = 7};
    uint64_t digest = 0;

    for (int64_t count = 3; count < 1000000; count *= 11) {
        uint32_t *bits = allocate((size_t)count * sizeof *bits);

        reference_fill(bits, sample, job.rank, 0, count);
        EXPECT_OK(roundel_allreduce(job.group, NULL, bits, bits, count, sample.dtype, ROUNDEL_SUM));
        for (int64_t i = 0; i < count; i++)
            digest = digest * 31 + bits[i];
        free(bits);
    }
    printf("%" PRIx64 "\n", digest);
    job_leave(&job);
}

/* Rank 1 goes just as it should enter the call, which the others then can never finish. */
SCENARIO(loss_inside_a_call)
{
    /* MPI may use it for as long as the process lives. */
    static float data[1000];
    job job = job_join();

    exits_in_allreduce = job.rank == 1;
    PRINT_FAILURE(ROUNDEL_ERROR_PEER_LOST, roundel_allreduce(job.group, "doomed", data, data, 1000,
                                                             ROUNDEL_FLOAT32, ROUNDEL_SUM));
    (void)roundel_shutdown(job.group);
}

/* MPI gives rank 1 an error, and leaves the others in the call. The program owns MPI, or rank 1
 * would wait to finalize it until the launcher ended the job. */
SCENARIO(error_inside_a_call)
{
    static float data[1000];
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);

    job job = job_join();

    fails_in_allreduce = job.rank == 1;
    EXPECT(roundel_allreduce(job.group, "doomed", data, data, 1000, ROUNDEL_FLOAT32, ROUNDEL_SUM) !=
           ROUNDEL_OK);
    puts(roundel_last_error());
    (void)roundel_shutdown(job.group);
}

/* A set gets a communicator of its own, which the shutdown has to free. */
SCENARIO(set_outlives_the_job)
{
    job job = job_join();
    member_set pair = member_set_add(&job, (const int[]){0, 2}, 2);
    trial sum = trial_sum(1, 1000);

    job.value_kind = EXACT;
    sum.member_set = &pair;
    if (trial_involves(&sum, &job))
        trial_run(&sum, &job);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    printf("%d\n", allreduce_calls);
    member_set_free(&pair);
    job_leave(&job);
}

static atomic_bool keeps_progressing;

static void *progress_mpi(void *unused)
{
    int found;

    while (keeps_progressing)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    return unused;
}

/* Two groups run different operators on values of one width, while a thread of the program's is in
 * MPI too. Any of the threads may be given either operator to run. */
SCENARIO(operators_on_any_thread)
{
    const roundel_collective collectives[] = {ROUNDEL_REDUCE, ROUNDEL_ALLREDUCE};
    const roundel_reduction reductions[] = {ROUNDEL_MAX, ROUNDEL_MIN};
    job jobs[] = {job_join(), job_join()};
    pthread_t thread;

    keeps_progressing = true;
    EXPECT(pthread_create(&thread, NULL, progress_mpi, NULL) == 0);
    for (int round = 0; round < 6; round++) {
        trial trials[2];

        for (int i = 0; i < 2; i++) {
            trials[i] = trial_of(collectives[round % 2], 2 * round + i, number_in(argument), 1);
            trials[i].op.reduction = reductions[i];
            trials[i].op.root = round % 2 == 0 ? round % jobs[i].size : 0;
            jobs[i].value_kind = EXACT;
            trial_submit(&trials[i], &jobs[i]);
        }
        trial_finish(&trials[0]);
        trial_finish(&trials[1]);
    }
    keeps_progressing = false;
    EXPECT(pthread_join(thread, NULL) == 0);
    puts("done");
    job_leave(&jobs[0]);
    job_leave(&jobs[1]);
}
