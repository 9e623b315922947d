/* The plugin that connects that framework to Roundel. */
#include "lists.h"

#include <roundel/plugin.h>
#include <stdlib.h>

static const roundel_runtime *runtime;

static const char *complaint(roundel_status status)
{
    return status == ROUNDEL_OK ? NULL : runtime->last_error();
}

const char *lists_start(int *rank)
{
    roundel_place place = {.struct_size = sizeof place};

    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    if (runtime == NULL)
        return roundel_last_error();

    roundel_status status = runtime->init(NULL);
    if (status == ROUNDEL_OK)
        status = runtime->place(ROUNDEL_ALL_RANKS, &place);
    *rank = place.rank;
    return complaint(status);
}

const char *lists_stop(void)
{
    return complaint(runtime->shutdown());
}

/* Roundel calls this once the ranks have told each other their lengths. */
static void *make_list(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                       void *user)
{
    list *made = user;

    (void)result;
    (void)dimensions;
    *made = (list){malloc(bytes), shape[0]};
    return made->values;
}

const char *lists_gather(const char *name, const list *own, list *all)
{
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLGATHER,
                     .name = name,
                     .input = own->values,
                     .count = own->length,
                     .dtype = ROUNDEL_FLOAT64,
                     .allocate = make_list,
                     .user = all};
    roundel_request *request;

    *all = (list){0};
    /* A framework with an executor would set op.callback and return. This one waits. */
    roundel_status status = runtime->submit(NULL, &op, 1, &request, 0.1);
    return complaint(status == ROUNDEL_OK ? runtime->wait(request) : status);
}
