/* Receives from whichever rank has sent. */
#include "scenario.h"

enum {
    MESSAGES = 20
};

static roundel_op probe_for(const char *prefix, int *sender)
{
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = ROUNDEL_PROBE,
                        .name = prefix,
                        .output = sender};
}

static roundel_request *start_message(const job *job, roundel_collective collective,
                                      const char *name, int peer, int *value)
{
    roundel_request *request;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = collective,
                     .name = name,
                     .input = value,
                     .output = value,
                     .count = 1,
                     .dtype = ROUNDEL_INT32,
                     .peer = peer};

    EXPECT_OK(roundel_submit(job->group, &op, &request));
    return request;
}

/* No receive is waited for before the next probe, which must not find the same send again. */
static void serve(const job *job)
{
    int total = MESSAGES * (job->size - 1);
    int *counts = calloc((size_t)job->size, sizeof *counts);
    struct {
        roundel_request *request;
        int value;
        int expected;
    } *receives = calloc((size_t)total, sizeof *receives);
    char name[32];

    EXPECT(counts != NULL && receives != NULL);
    for (int i = 0; i < total; i++) {
        int sender = -1;
        roundel_op probe = probe_for("work ", &sender);

        EXPECT_OK(roundel_execute(job->group, &probe));
        EXPECT(sender >= 0 && sender < job->size && counts[sender] < MESSAGES);
        snprintf(name, sizeof name, "work %d", counts[sender]);
        receives[i].expected = 1000 * sender + counts[sender]++;
        receives[i].request = start_message(job, ROUNDEL_RECEIVE, name, sender, &receives[i].value);
    }
    for (int i = 0; i < total; i++) {
        EXPECT_OK(roundel_wait(receives[i].request));
        EXPECT(receives[i].value == receives[i].expected);
    }
    free(receives);
    free(counts);
}

static void send_all(const job *job, int server)
{
    char name[32];

    for (int i = 0; i < MESSAGES; i++) {
        int value = 1000 * job->rank + i;

        snprintf(name, sizeof name, "work %d", i);
        EXPECT_OK(roundel_wait(start_message(job, ROUNDEL_SEND, name, server, &value)));
    }
}

/* Each rank serves in turn. All the while, a send of another name waits for every rank. */
SCENARIO(probe_server)
{
    job job = job_join();
    int before = (job.rank + job.size - 1) % job.size;
    int other = job.rank, sender = -1, received = -1;
    roundel_request *waiting =
        start_message(&job, ROUNDEL_SEND, "other", (job.rank + 1) % job.size, &other);

    for (int server = 0; server < job.size; server++) {
        if (job.rank == server)
            serve(&job);
        else
            send_all(&job, server);
        EXPECT_OK(roundel_barrier(job.group, NULL));
    }

    roundel_op any = probe_for(NULL, &sender);
    EXPECT_OK(roundel_execute(job.group, &any));
    EXPECT_OK(roundel_wait(start_message(&job, ROUNDEL_RECEIVE, "other", sender, &received)));
    EXPECT(sender == before && received == before);
    EXPECT_OK(roundel_wait(waiting));
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* Prints what a probe says when its group ends. */
SCENARIO(probe_in_vain)
{
    job job = job_join();
    int sender;
    roundel_op probe = probe_for("work ", &sender);

    if (job.rank == 1) {
        (void)roundel_execute(job.group, &probe);
        puts(roundel_last_error());
    } else {
        (void)roundel_barrier(job.group, "never");
    }
    (void)roundel_shutdown(job.group);
}
