/* Ranks that freeze, come late, or wait for different things. */
#include <signal.h>
#include <stdatomic.h>

#include "scenario.h"
#include "words.h"

/* The rank can still use the API and leave. */
static void expect_timeout(job *job, roundel_status status)
{
    puts(roundel_last_error());
    EXPECT(status == ROUNDEL_ERROR_TIMEOUT);
    EXPECT_STATUS(ROUNDEL_ERROR_TIMEOUT, roundel_barrier(job->group, "afterwards"));
    job_leave(job);
}

/* The last rank submits when the test says so. */
SCENARIO(slow_step)
{
    job job = job_join();
    trial first = trial_sum(1, 1000);
    trial second = trial_sum(2, 300000);

    trial_run(&first, &job);
    if (job.rank == job.size - 1)
        pause_for_test("computing");
    else
        puts("waiting");
    trial_run(&second, &job);
    job_leave(&job);
}

static void *freeze(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                    void *user)
{
    (void)result;
    (void)shape;
    (void)dimensions;
    (void)bytes;
    (void)user;
    EXPECT(raise(SIGSTOP) == 0);
    return NULL;
}

/* Rank 2 stops in its allocator, when the ranks have agreed to go ahead. Rank 1 then shuts down. */
SCENARIO(shutdown_past_the_frozen)
{
    job job = job_join();
    trial stuck = trial_of(ROUNDEL_REDUCE_SCATTER, 1, 3000, 5);

    stuck.allocated = true;
    trial_prepare(&stuck, &job);
    if (job.rank == 2)
        stuck.op.allocate = freeze;
    EXPECT_OK(roundel_submit(job.group, &stuck.op, &stuck.request));
    if (job.rank == 1) {
        pause_for_test("submitted");
        (void)roundel_shutdown(job.group);
    }
    PRINT_FAILURE(ROUNDEL_ERROR_TIMEOUT, roundel_wait(stuck.request));
    if (job.rank != 1)
        (void)roundel_shutdown(job.group);
    trial_discard(&stuck);
}

static roundel_op barrier_named(const char *name, const char *words)
{
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = mentions(words, "join") ? ROUNDEL_JOIN : ROUNDEL_BARRIER,
                        .name = name,
                        .ordered = mentions(words, "ordered")};
}

/* Rank 2 never submits "loss", which may be "ordered" or a "join", or the first of "many". */
SCENARIO(never_submits)
{
    enum {
        MANY = 1000
    };
    job job = job_join();
    roundel_op op =
        barrier_named(job.rank == 2 ? "val_loss" : "loss", job.rank == 2 ? "" : argument);
    roundel_request *requests[MANY];
    int count = job.rank != 2 ? (mentions(argument, "many") ? MANY : 1) : 0;
    char name[32];

    EXPECT_OK(roundel_barrier(job.group, "start"));
    for (int i = 0; i < count; i++) {
        EXPECT_OK(roundel_submit(job.group, &op, &requests[i]));
        (void)snprintf(name, sizeof name, "gradient %d", i);
        op.name = name;
    }
    if (job.rank == 2) {
        pause_for_test("idle");
        expect_timeout(&job, roundel_execute(job.group, &op));
        return;
    }
    for (int i = count - 1; i > 0; i--)
        EXPECT_STATUS(ROUNDEL_ERROR_TIMEOUT, roundel_wait(requests[i]));
    expect_timeout(&job, roundel_wait(requests[0]));
}

static void note_status(roundel_status status, const char *message, void *user)
{
    puts(message);
    *(atomic_int *)user = (int)status;
}

/* Rank 1 blocks on another name than the rest, or "all" do. Its operation may be "ordered", and all
 * may wait for a "callback" outside Roundel. */
SCENARIO(diverged)
{
    job job = job_join();
    char own[32];

    (void)snprintf(own, sizeof own, "only on %d", job.rank);

    bool is_odd = job.rank == 1 || mentions(argument, "all");
    roundel_op op = barrier_named(is_odd ? own : "loss", is_odd ? argument : "");
    atomic_int status = ROUNDEL_OK;

    EXPECT_OK(roundel_barrier(job.group, "start"));
    puts("blocking");
    if (!mentions(argument, "callback")) {
        expect_timeout(&job, roundel_execute(job.group, &op));
        return;
    }
    op.blocking = 1;
    op.callback = note_status;
    op.user = &status;
    EXPECT_OK(roundel_submit(job.group, &op, NULL));
    while (status == ROUNDEL_OK)
        usleep(1000);
    EXPECT(status == ROUNDEL_ERROR_TIMEOUT);
    job_leave(&job);
}

/* Each rank submits a name of its own, and the others' names only when the test says so. */
SCENARIO(submitted_in_other_orders)
{
    job job = job_join();
    trial *all = allocate((size_t)job.size * sizeof *all);

    for (int i = 0; i < job.size; i++) {
        trial *next = &all[(job.rank + i) % job.size];

        *next = trial_sum((uint64_t)(next - all), 10);
        trial_submit(next, &job);
        if (i == 0)
            pause_for_test("computing");
    }
    for (int i = 0; i < job.size; i++)
        trial_finish(&all[i]);
    free(all);
    job_leave(&job);
}

/* Rank 1 has joined, and the others take that many steps of 10 ms in a set of their own. Meanwhile
 * a receive on rank 0 waits for its send. */
SCENARIO(long_join)
{
    job job = job_join();
    member_set workers = member_set_add(&job, (const int[]){0, 2}, 2);
    roundel_op op = barrier_named(NULL, "join");
    roundel_op step = barrier_named("step", "");
    roundel_op message = {.struct_size = sizeof message,
                          .collective = job.rank == 0 ? ROUNDEL_RECEIVE : ROUNDEL_SEND,
                          .dtype = ROUNDEL_INT32,
                          .peer = 2 - job.rank};
    roundel_request *receiving = NULL;

    step.process_set = workers.process_set;
    if (job.rank == 0)
        EXPECT_OK(roundel_submit(job.group, &message, &receiving));
    for (int i = 0; job.rank != 1 && i < number_in(argument); i++) {
        EXPECT_OK(roundel_execute(job.group, &step));
        usleep(10000);
    }
    if (job.rank != 1)
        EXPECT_OK(job.rank == 0 ? roundel_wait(receiving) : roundel_execute(job.group, &message));
    EXPECT_OK(roundel_execute(job.group, &op));
    member_set_free(&workers);
    job_leave(&job);
}

static void print_line(roundel_log_level level, const char *line, void *user)
{
    printf("%s %d %s\n", (const char *)user, (int)level, line);
}

/* Rank 0 prints its log, and waits for the others in vain. */
SCENARIO(own_logger)
{
    roundel_group *group = NULL;
    roundel_config config = {
        .struct_size = sizeof config, .logger = print_line, .logger_user = "mine"};

    EXPECT_OK(roundel_init(&config, &group));
    if (roundel_rank(group) > 0)
        pause_for_test("idle");
    EXPECT_STATUS(ROUNDEL_ERROR_TIMEOUT, roundel_barrier(group, "alone"));
    EXPECT_OK(roundel_shutdown(group));
}

/* Names that must stay text. Rank 1 is computing, rank 2 has joined, and the rest are blocked. */
SCENARIO(for_status)
{
    job job = job_join();
    roundel_op join = barrier_named(NULL, "join");

    EXPECT_OK(roundel_barrier(job.group, "caf\xc3\xa9"));
    EXPECT_OK(roundel_barrier(job.group, "bad\xff"));
    if (job.rank == 1)
        pause_for_test("ready");
    else
        puts("ready");
    if (job.rank != 2)
        EXPECT_OK(roundel_barrier(job.group, "a\tb\n\x1b[2J"));
    EXPECT_OK(roundel_execute(job.group, &join));
    job_leave(&job);
}
