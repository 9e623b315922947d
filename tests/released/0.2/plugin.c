/* Uses what plugin.h and roundel_op have gained, on three ranks. What is for devices has no effect
 * on host memory, so a plugin needs no second way for that. Its argument is the path for a
 * timeline. */
#include <roundel/plugin.h>

#include "../0.1/check.h"

int main(int count, char **arguments)
{
    const roundel_runtime *runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    roundel_place place = {.struct_size = sizeof place};
    roundel_request *request;

    CHECK(count == 2 && runtime != NULL && runtime->struct_size >= sizeof *runtime);
    OK(runtime->init(NULL));
    OK(runtime->place(ROUNDEL_ALL_RANKS, &place));
    OK(runtime->start_timeline(NULL, arguments[1]));
    CHECK(place.rank != 0 || runtime->is_recording(NULL));

    int32_t value = 1 << place.rank;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .input = &value,
                     .output = &value,
                     .count = 1,
                     .dtype = ROUNDEL_INT32,
                     .allocator_is_ordered = 1,
                     .workspace = malloc(ROUNDEL_WORKSPACE_BYTES)};

    OK(runtime->submit(NULL, &op, 1, &request, 0));
    OK(runtime->wait_on_stream(request, NULL));
    CHECK(value == 7);
    free(op.workspace);

    int sender = -1;
    roundel_op probe = {
        .struct_size = sizeof probe, .collective = ROUNDEL_PROBE, .output = &sender};
    roundel_op message = {.struct_size = sizeof message,
                          .collective = ROUNDEL_SEND,
                          .input = &value,
                          .output = &value,
                          .count = 1,
                          .dtype = ROUNDEL_INT32};

    OK(runtime->set_stall_timeout(NULL, 600));
    if (place.rank == 0) {
        OK(runtime->submit(NULL, &probe, 1, &request, 0));
        while (!runtime->await_in_background(request, 0.1))
            continue;
        OK(runtime->wait(request));
        CHECK(sender == 2);
        message.collective = ROUNDEL_RECEIVE;
        message.peer = sender;
    }
    if (place.rank != 1) {
        OK(runtime->submit(NULL, &message, 1, &request, 0));
        OK(runtime->wait(request));
    }
    OK(runtime->submit(NULL, &(roundel_op){.struct_size = sizeof op, .collective = ROUNDEL_BARRIER},
                       1, &request, 0));
    OK(runtime->wait(request));

    roundel_counters counters = {.struct_size = sizeof counters, .device_batches = 1};
    OK(runtime->read_counters(NULL, &counters));
    CHECK(counters.device_batches == 0 && counters.finished_device_batches == 0);
    runtime->count_step(NULL);
    OK(runtime->stop_timeline(NULL));
    OK(runtime->shutdown());
    CHECK(!runtime->is_recording(NULL));
    runtime->count_step(NULL);
    return puts("done") < 0;
}
