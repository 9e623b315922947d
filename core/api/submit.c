#include "submit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "structs.h"
#include "validate.h"

static roundel_status check_call(const char *function, const roundel_group *group,
                                 const roundel_op *op)
{
    if (group == NULL || op == NULL)
        return refuse("%s: %s is NULL", function, group == NULL ? "group" : "op");
    return group_check_process(group);
}

static roundel_status describe(request *out, const roundel_group *group, const roundel_op *op)
{
    roundel_fault fault;

    if (request_from_op(out, op, group->rank, group->job.topology.size, &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    return ROUNDEL_OK;
}

static roundel_status check_grouping(const roundel_op *first, const roundel_op *other, int index)
{
    const collective_traits *traits = collective_traits_of(other->collective);

    if (other->collective == ROUNDEL_JOIN || other->collective == ROUNDEL_PROBE || traits->has_peer)
        return refuse("roundel_submit_grouped: ops[%d] is a %s, which cannot be grouped", index,
                      traits->name);
    if (other->process_set != first->process_set || !other->ordered != !first->ordered ||
        (other->priority != first->priority && !first->ordered))
        return refuse("roundel_submit_grouped: ops[%d] differs from ops[0] in process_set, "
                      "priority or ordered",
                      index);
    return ROUNDEL_OK;
}

/* An op group goes down one lane, and only the bulk lane serves a device. */
static void keep_mixed_memory_together(request *first)
{
    bool is_mixed = false;

    for (const request *each = first->next; each != NULL; each = each->next)
        is_mixed |= each->signature.params.memory != first->signature.params.memory;
    for (request *each = first; is_mixed && each != NULL; each = each->next) {
        each->ordered = false;
        each->signature.params.priority = MIN(each->signature.params.priority, 0);
    }
}

/* The caller's structs may be of another version's size. */
static const roundel_op *op_at(const roundel_op *ops, int index)
{
    return index == 0 ? ops : (const void *)((const char *)ops + (size_t)index * ops->struct_size);
}

/* An operation that will be refused needs room too, while it is checked. */
static size_t footprint_of(const roundel_op *ops, int count)
{
    size_t bytes = 0;

    for (int i = 0; i < count; i++) {
        const roundel_op *op = op_at(ops, i);

        if (op->struct_size < SIZE_THROUGH(roundel_op, user))
            return bytes + sizeof(request);
        bytes +=
            request_footprint((size_t)MIN(MAX(op->dimensions, 1), ROUNDEL_MAX_DIMENSIONS),
                              op->name != NULL ? strnlen(op->name, ROUNDEL_MAX_NAME_LENGTH) : 0);
    }
    return bytes;
}

/* Adds the operations to `requests`, up to the first that is refused. */
static roundel_status fill_requests(request_queue *requests, request_block *block,
                                    const char *function, roundel_group *group,
                                    const roundel_op *ops, int count, bool has_handles)
{
    for (int i = 0; i < count; i++) {
        request *next = request_block_next(block);

        if (describe(next, group, op_at(ops, i)) != ROUNDEL_OK) {
            if (count > 1)
                report_more("; that is ops[%d]", i);
            return ROUNDEL_ERROR_INVALID;
        }
        if (count > 1 && check_grouping(ops, op_at(ops, i), i) != ROUNDEL_OK)
            return ROUNDEL_ERROR_INVALID;
        if (!has_handles && next->callback == NULL)
            return refuse("%s: out and op.callback are both NULL, so nothing would tell when the "
                          "buffers are free again",
                          function);

        next->group = has_handles ? group : NULL;
        next->group_length = (size_t)count;
        queue_push(requests, request_block_keep(block));
    }
    keep_mixed_memory_together(requests->head);
    return ROUNDEL_OK;
}

static roundel_status make_requests(request_queue *requests, const char *function,
                                    roundel_group *group, const roundel_op *ops, int count,
                                    bool has_handles)
{
    request_block *block = request_block_new(footprint_of(ops, count));
    request first;

    if (block == NULL) {
        if (describe(&first, group, ops) != ROUNDEL_OK)
            return ROUNDEL_ERROR_INVALID;
        request_fail(&first, ROUNDEL_ERROR_NO_MEMORY, "out of memory");
        return report_result(&first);
    }

    roundel_status status =
        fill_requests(requests, block, function, group, ops, count, has_handles);
    request_block_release(block);
    return status;
}

/* The one way into the engine. With `seconds` above zero, it goes on to wait for the last request.
 * After a failure the requests are still the caller's, and hold nothing. */
static roundel_status enqueue(roundel_group *group, request_queue *ops, double seconds)
{
    request *first = ops->head;
    /* Each handle keeps the group alive, since another thread may shut it down meanwhile. */
    int handles = first->group != NULL ? (int)first->group_length : 0;
    roundel_fault fault;

    if (device_manager_admit(&group->devices, first, &fault) != ROUNDEL_OK)
        return report_fault(&fault);
    group_retain_many(group, handles);
    if (progress_submit(group->progress, ops, seconds))
        return ROUNDEL_OK;

    for (request *each = first; each != NULL; each = each->next)
        device_release_request(each);
    for (int i = 0; i < handles; i++)
        group_release(group);
    request_fail(first, ROUNDEL_ERROR_SHUTDOWN, "this rank is shutting down");
    return report_result(first);
}

/* For a request that is done, and whose caller has its handle. */
static roundel_status take_result(request *done)
{
    device_hold_stream(done);
    group_release(done->group);
    return report_result(done);
}

roundel_status submit_ops(roundel_group *group, const char *function, const roundel_op *ops,
                          int count, roundel_request **out, double seconds)
{
    request_queue requests = {0};

    if (count < 1 || count > ROUNDEL_MAX_GROUPED)
        return refuse("%s: count is %d; it must be from 1 to %d", function, count,
                      ROUNDEL_MAX_GROUPED);

    roundel_status status = check_call(function, group, ops);
    if (status == ROUNDEL_OK)
        status = make_requests(&requests, function, group, ops, count, out != NULL);
    request *each = requests.head;

    for (int i = 0; out != NULL && each != NULL; i++, each = each->next)
        out[i] = each;
    if (status == ROUNDEL_OK)
        status = enqueue(group, &requests, out != NULL && !thread_is_in_callback() ? seconds : 0);
    while (requests.head != NULL)
        request_free(queue_pop(&requests));
    for (int i = 0; status != ROUNDEL_OK && out != NULL && i < count; i++)
        out[i] = NULL;
    return status;
}

roundel_status roundel_submit(roundel_group *group, const roundel_op *op, roundel_request **out)
{
    return submit_ops(group, "roundel_submit", op, 1, out, 0);
}

roundel_status roundel_submit_grouped(roundel_group *group, const roundel_op *ops, int count,
                                      roundel_request **out)
{
    return submit_ops(group, "roundel_submit_grouped", ops, count, out, 0);
}

int roundel_test(const roundel_request *request)
{
    return request == NULL || atomic_load_explicit(&request->done, memory_order_acquire) ||
           !group_is_own(request->group);
}

roundel_status submit_wait_on_stream(request *request, void *stream)
{
    if (request == NULL)
        return refuse("roundel_wait: request is NULL");
    if (group_check_process(request->group) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    if (!roundel_test(request)) {
        if (thread_is_in_callback())
            return refuse("roundel_wait would block, so a callback cannot call it yet");
        progress_wait(request->group->progress, request, INFINITY);
    }

    request->device.stream = stream;

    roundel_status status = take_result(request);
    request_free(request);
    return status;
}

roundel_status roundel_wait(roundel_request *request)
{
    return submit_wait_on_stream(request, request != NULL ? request->device.stream : NULL);
}

roundel_status submit_and_wait(roundel_group *group, request *request)
{
    roundel_status status =
        thread_is_in_callback()
            ? refuse("a callback cannot make a blocking call; use roundel_submit")
            : group_check_process(group);

    if (status != ROUNDEL_OK) {
        free(request->message);
        return status;
    }
    request->group = group;
    request->group_length = 1;
    status = enqueue(group, &(request_queue){request, request}, INFINITY);
    return status == ROUNDEL_OK ? take_result(request) : status;
}

roundel_status roundel_execute(roundel_group *group, const roundel_op *op)
{
    request executed;

    if (check_call("roundel_execute", group, op) != ROUNDEL_OK ||
        describe(&executed, group, op) != ROUNDEL_OK)
        return ROUNDEL_ERROR_INVALID;
    return submit_and_wait(group, &executed);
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

void roundel_drop_residuals(roundel_group *group, int64_t error_feedback)
{
    if (group != NULL && group_is_own(group))
        residual_table_drop(&group->engine.lanes.residuals, error_feedback);
}
