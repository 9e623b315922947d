/* A rank that does what each line of its input says, and then prints "done" or "failed". So a test
 * knows what each rank has done, and decides when. */
#include "scenario.h"

enum {
    MOST_TENSORS = 64,
    ELEMENTS = 1000
};

/* Tensor i has ELEMENTS + i integers of 4 bytes. All are pending at once. */
static roundel_status sum(roundel_group *group, int tensors)
{
    static int32_t values[MOST_TENSORS][ELEMENTS + MOST_TENSORS];
    roundel_request *requests[MOST_TENSORS];
    roundel_status status = ROUNDEL_OK;

    EXPECT(tensors <= MOST_TENSORS);
    for (int i = 0; i < tensors; i++) {
        roundel_op op = {.struct_size = sizeof op,
                         .collective = ROUNDEL_ALLREDUCE,
                         .input = values[i],
                         .output = values[i],
                         .count = ELEMENTS + i,
                         .dtype = ROUNDEL_INT32,
                         .reduction = ROUNDEL_SUM};

        EXPECT_OK(roundel_submit(group, &op, &requests[i]));
    }
    for (int i = 0; i < tensors; i++) {
        roundel_status own = roundel_wait(requests[i]);

        status = status == ROUNDEL_OK ? own : status;
    }
    return status;
}

static roundel_status broadcast(roundel_group *group, int bytes)
{
    char *data = calloc((size_t)bytes, 1);

    EXPECT(data != NULL);
    roundel_status status = roundel_broadcast(group, NULL, data, bytes, ROUNDEL_UINT8, 0);
    free(data);
    return status;
}

static roundel_status perform(roundel_group **group, const char *verb, const char *object)
{
    roundel_span step = {.kind = ROUNDEL_SPAN_STEP};

    if (strcmp(verb, "sum") == 0)
        return sum(*group, number_in(object));
    if (strcmp(verb, "broadcast") == 0)
        return broadcast(*group, number_in(object));
    if (strcmp(verb, "barrier") == 0)
        return roundel_barrier(*group, object);
    if (strcmp(verb, "commit") == 0)
        return roundel_commit(*group, 0);
    if (strcmp(verb, "recover") == 0)
        return roundel_recover(group);
    EXPECT(strcmp(verb, "mark") == 0);
    roundel_begin_span(*group, &step);
    roundel_end_span(*group, &step);
    return ROUNDEL_OK;
}

SCENARIO(scripted)
{
    job job = job_join();
    char line[256];

    puts("done");
    while (fgets(line, sizeof line, stdin) != NULL) {
        char *end = line + strcspn(line, " \n");
        const char *object = end + (*end == ' ');

        line[strcspn(line, "\n")] = '\0';
        *end = '\0';
        puts(perform(&job.group, line, object) == ROUNDEL_OK ? "done" : "failed");
    }
    job_leave(&job);
}
