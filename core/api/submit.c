#include <stdlib.h>
#include <string.h>

#include "coordinator/pump.h"
#include "error.h"
#include "group.h"
#include "validate.h"

static roundel_status describe(request *out, const char *function, const roundel_group *group,
                               const roundel_op *op)
{
    roundel_fault fault;

    if (group == NULL || op == NULL)
        return refuse("%s: %s is NULL", function, group == NULL ? "group" : "op");
    if (request_from_op(out, op, group->rank, group->roster.size, &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

/* One allocation holds the request, its shape and its name. NULL if memory ran out. */
static request *make_own_copy(const request *borrowed)
{
    size_t shape_bytes = (size_t)borrowed->signature.dimensions * sizeof(int64_t);
    request *copy = malloc(sizeof *copy + shape_bytes + borrowed->key.length + 1);

    if (copy == NULL)
        return NULL;
    memcpy(copy, borrowed, sizeof *copy);
    copy->signature.shape = memcpy(copy + 1, borrowed->signature.shape, shape_bytes);
    copy->key.name =
        memcpy((char *)(copy + 1) + shape_bytes, borrowed->key.name, borrowed->key.length + 1);
    return copy;
}

roundel_status roundel_submit(roundel_group *group, const roundel_op *op, roundel_request **out)
{
    request borrowed;

    if (out != NULL)
        *out = NULL;
    if (describe(&borrowed, "roundel_submit", group, op) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (out == NULL && borrowed.callback == NULL)
        return refuse("roundel_submit: out and op.callback are both NULL, so nothing would tell "
                      "when the buffers are free again");

    request *submitted = make_own_copy(&borrowed);
    if (submitted == NULL) {
        request_fail(&borrowed, ROUNDEL_ERROR_NO_MEMORY, "out of memory");
        return report_result(&borrowed);
    }
    if (out != NULL) {
        group_retain(group);
        submitted->group = group;
        *out = submitted;
    }
    driver_submit(&group->driver, submitted);
    return ROUNDEL_OK;
}

int roundel_test(const roundel_request *request)
{
    return request == NULL || atomic_load_explicit(&request->done, memory_order_acquire);
}

roundel_status roundel_wait(roundel_request *request)
{
    if (request == NULL)
        return refuse("roundel_wait: request is NULL");
    if (!roundel_test(request)) {
        if (pump_is_in_callback())
            return refuse("roundel_wait would block, so a callback cannot call it yet");
        driver_wait(&request->group->driver, request);
    }

    roundel_status status = report_result(request);
    group_release(request->group);
    free(request);
    return status;
}

roundel_status roundel_execute(roundel_group *group, const roundel_op *op)
{
    request executed;

    if (describe(&executed, "roundel_execute", group, op) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (pump_is_in_callback())
        return refuse("a callback cannot make a blocking call; use roundel_submit");

    /* Another thread may shut the group down while this one waits. */
    group_retain(group);
    executed.group = group;
    driver_execute(&group->driver, &executed);
    group_release(group);
    return report_result(&executed);
}

roundel_status roundel_allreduce(roundel_group *group, const char *name, const void *input,
                                 void *output, int64_t count, roundel_dtype dtype,
                                 roundel_reduction reduction)
{
    return roundel_execute(group, &(roundel_op){.struct_size = sizeof(roundel_op),
                                                .collective = ROUNDEL_ALLREDUCE,
                                                .name = name,
                                                .input = input,
                                                .output = output,
                                                .count = count,
                                                .dtype = dtype,
                                                .reduction = reduction});
}

roundel_status roundel_broadcast(roundel_group *group, const char *name, void *buffer,
                                 int64_t count, roundel_dtype dtype, int root)
{
    return roundel_execute(group, &(roundel_op){.struct_size = sizeof(roundel_op),
                                                .collective = ROUNDEL_BROADCAST,
                                                .name = name,
                                                .input = buffer,
                                                .output = buffer,
                                                .count = count,
                                                .dtype = dtype,
                                                .root = root});
}

roundel_status roundel_barrier(roundel_group *group, const char *name)
{
    return roundel_execute(group, &(roundel_op){.struct_size = sizeof(roundel_op),
                                                .collective = ROUNDEL_BARRIER,
                                                .name = name});
}
