/* Uses every function of plugin.h, on three ranks. Its argument is the path for a timeline. */
#include <roundel/plugin.h>
#include <string.h>

#include "check.h"

static const roundel_runtime *runtime;

static int32_t sum_over(roundel_group *group, int process_set, int32_t value)
{
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .process_set = process_set,
                     .input = &value,
                     .output = &value,
                     .count = 1,
                     .dtype = ROUNDEL_INT32,
                     .blocking = 1};
    roundel_request *request;

    OK(runtime->submit(group, &op, 1, &request, 0.1));
    while (!runtime->await(request, 0.1))
        OK(runtime->check(group));
    OK(runtime->wait(request));
    return value;
}

static void use_a_process_set(int rank)
{
    roundel_place place = {.struct_size = sizeof place};
    int set;

    OK(runtime->add_process_set((int[]){1, 2}, 2, &set));
    OK(runtime->place(set, &place));
    CHECK(place.set_rank == rank - 1 && place.set_size == 2);
    CHECK(rank == 0 || sum_over(NULL, set, 10 * rank) == 30);
    OK(runtime->remove_process_set(set));
}

static void use_a_group_of_its_own(int rank)
{
    roundel_counters counters = {.struct_size = sizeof counters};
    roundel_group *alone;

    OK(runtime->open(&(roundel_config){.struct_size = sizeof(roundel_config), .size = 1}, &alone));
    CHECK(sum_over(alone, ROUNDEL_ALL_RANKS, 7 + rank) == 7 + rank);
    OK(runtime->read_counters(alone, &counters));
    CHECK(counters.operations == 1);
    OK(runtime->close(alone));
}

static void count_in_use(const char *topic, const char *name, const char *value, const char *note,
                         void *user)
{
    (void)name, (void)note;
    *(int *)user += strcmp(topic, "transport") == 0 && strcmp(value, "in use") == 0;
}

int main(int count, char **arguments)
{
    roundel_place place = {.struct_size = sizeof place};
    roundel_span step = {.kind = ROUNDEL_SPAN_STEP};
    int in_use = 0;

    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    CHECK(count == 2 && runtime != NULL && runtime->struct_size >= sizeof *runtime);
    CHECK(strcmp(runtime->version(), roundel_version()) == 0);
    CHECK(runtime->check(NULL) == ROUNDEL_ERROR_NOT_STARTED && runtime->last_error()[0] != '\0');

    OK(runtime->init(NULL));
    OK(runtime->place(ROUNDEL_ALL_RANKS, &place));
    CHECK(place.size == 3 && place.local_rank == place.rank && place.cross_size == 1);

    OK(runtime->start_timeline(NULL, arguments[1]));
    OK(runtime->commit(0));
    runtime->begin_span(NULL, &step);
    CHECK(sum_over(NULL, ROUNDEL_ALL_RANKS, 1 << place.rank) == 7);
    runtime->end_span(NULL, &step);
    use_a_process_set(place.rank);
    use_a_group_of_its_own(place.rank);
    OK(runtime->stop_timeline(NULL));

    OK(runtime->inspect(NULL, count_in_use, &in_use));
    CHECK(in_use == 1 && runtime->recover() == ROUNDEL_ERROR_INVALID);
    OK(runtime->commit(0));
    OK(runtime->shutdown());
    return puts("done") < 0;
}
