/* Forming a job, and the resources that it holds. */
#include <dirent.h>
#include <malloc.h>
#include <sys/resource.h>

#include "scenario.h"

static void print_if_in_use(const char *topic, const char *name, const char *value,
                            const char *note, void *user)
{
    (void)note;
    (void)user;
    if (strcmp(topic, "transport") == 0 && strcmp(value, "in use") == 0)
        printf(" %s", name);
}

/* Prints its place and its transports, or why it could not join. */
SCENARIO(join)
{
    job job = {0};
    trial sum = trial_sum(3, 1000);

    if (roundel_init(NULL, &job.group) != ROUNDEL_OK) {
        puts(roundel_last_error());
        return;
    }
    job.rank = roundel_rank(job.group);
    job.size = roundel_size(job.group);
    job.value_kind = EXACT;
    if (strcmp(argument, "pause") == 0)
        pause_for_test("joined");
    trial_run(&sum, &job);
    printf("%d/%d %d/%d", job.rank, job.size, roundel_local_rank(job.group),
           roundel_local_size(job.group));
    EXPECT_OK(roundel_inspect(job.group, print_if_in_use, NULL));
    puts("");
    job_leave(&job);
}

/* A second group, from a config struct, with the ranks reversed and another transport. */
SCENARIO(two_groups)
{
    job first = job_join();
    job second = {.rank = first.size - 1 - first.rank, .size = first.size};
    roundel_config config = {.struct_size = sizeof config,
                             .rank = second.rank,
                             .size = second.size,
                             .master_addr = "localhost",
                             .master_port = number_in(argument),
                             .options = (const char *[]){"ROUNDEL_TRANSPORT=tcp", NULL}};
    trial one = trial_sum(1, 5000);
    trial other = trial_sum(1, 7000);

    EXPECT_OK(roundel_init(&config, &second.group));
    EXPECT(roundel_rank(second.group) == second.rank);
    EXPECT_OK(roundel_submit(first.group, trial_prepare(&one, &first), &one.request));
    trial_run(&other, &second);
    EXPECT_OK(roundel_wait(one.request));
    trial_check(&one);
    job_leave(&first);
    job_leave(&second);
}

static int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = 0;

    EXPECT(listing != NULL);
    while (readdir(listing) != NULL)
        count++;
    closedir(listing);
    return count;
}

SCENARIO(cycles)
{
    uint64_t random = (uint64_t)getpid();
    int descriptors = 0;

    for (int cycle = 0; cycle < number_in(argument); cycle++) {
        usleep(random_next(&random) % 1000);
        job job = job_join();

        usleep(random_next(&random) % 1000);
        if (cycle % 4 > 0)
            EXPECT_OK(roundel_barrier(job.group, NULL));
        job_leave(&job);

        /* libuv opens a pipe of its own once. */
        if (cycle == 0)
            descriptors = count_entries("/proc/self/fd");
        EXPECT(count_entries("/proc/self/fd") == descriptors);
    }
}

static long context_switches(double *cpu_seconds)
{
    struct rusage usage;

    EXPECT(getrusage(RUSAGE_SELF, &usage) == 0);
    *cpu_seconds = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                   (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* Prints how often any thread woke while the job was idle, and their processor time. */
SCENARIO(idle)
{
    job job = job_join();
    trial sum = trial_sum(1, 1000000);
    double before;
    double after;

    trial_run(&sum, &job);
    EXPECT_OK(roundel_barrier(job.group, NULL));

    long switches = context_switches(&before);
    sleep((unsigned)number_in(argument));
    switches = context_switches(&after) - switches;
    printf("%ld %f\n", switches, after - before);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* Prints the heap in use after each of several hundred thousand new names. */
SCENARIO(new_names)
{
    enum {
        AT_ONCE = 1000
    };
    static roundel_request *requests[AT_ONCE];
    job job = job_join();
    char name[32];
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER, .name = name};

    for (int i = 0; i < 400000; i++) {
        (void)snprintf(name, sizeof name, "step/%d", i);
        EXPECT_OK(roundel_submit(job.group, &op, &requests[i % AT_ONCE]));
        for (int j = 0; (i + 1) % AT_ONCE == 0 && j < AT_ONCE; j++)
            EXPECT_OK(roundel_wait(requests[j]));
        if ((i + 1) % 100000 == 0)
            printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
    }
    job_leave(&job);
}

/* Just over 2^31 elements. Only the ends and the boundary are set, and the rest must stay zero. */
SCENARIO(huge)
{
    enum {
        RUN = 4096
    };
    const int64_t count = ((int64_t)1 << 31) + 100003;
    const int64_t starts[] = {0, ((int64_t)1 << 31) - RUN / 2, count - RUN};
    job job = job_join();
    sample sample = {ROUNDEL_UINT8, MIXED, .seed = 9};
    reduction_spec reduction_spec = {.count = job.size};
    char *data = allocate((size_t)count);
    char wanted[RUN];

    for (int i = 0; i < 3; i++)
        reference_fill(data + starts[i], sample, job.rank, starts[i], RUN);
    EXPECT_OK(roundel_allreduce(job.group, "huge", data, data, count, sample.dtype, ROUNDEL_SUM));
    for (int i = 0; i < 3; i++) {
        reference_reduce(wanted, sample, &reduction_spec, starts[i], RUN);
        expect_elements("huge", data + starts[i], wanted, RUN, 1);
        memset(data + starts[i], 0, RUN);
    }
    EXPECT(data[0] == 0 && memcmp(data, data + 1, (size_t)count - 1) == 0);
    printf("%d\n", (int)(counters_of(&job).scratch_bytes >> 20));
    free(data);
    job_leave(&job);
}
