#include "workload.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives.h"
#include "gpu.h"
#include "library.h"
#include "macros.h"

enum {
    /* This fills outputs beforehand, so that an earlier run's results cannot pass for new ones. */
    POISON = 0xa5,
    /* A tensor of sendrecv takes a send and a receive. */
    MAX_OPS_PER_TENSOR = 2
};

/* With overcommit, the allocations would succeed and the kernel would kill someone later. */
roundel_status workload_check_memory(const roundel_group *group, double bytes, roundel_fault *fault)
{
    long pages = sysconf(_SC_PHYS_PAGES);
    double installed = (double)pages * (double)sysconf(_SC_PAGESIZE);
    double needed = bytes * roundel_local_size(group);

    if (pages > 0 && needed > installed)
        return fail(fault, ROUNDEL_ERROR_NO_MEMORY,
                    "the buffers need %.1f GiB of memory, and this host has %.1f GiB",
                    needed / 0x1p30, installed / 0x1p30);
    return ROUNDEL_OK;
}

static size_t bytes_in(const workload *work, int64_t count)
{
    return (size_t)count * work->test.type->bytes;
}

static int input_parts(const workload *work)
{
    return work->test.kind->scatters ? work->test.ranks : 1;
}

static int output_parts(const workload *work)
{
    return work->test.kind->gathers ? work->test.ranks : 1;
}

static roundel_status allocate_buffer(const workload *work, int64_t count, workload_buffer *out,
                                      roundel_fault *fault)
{
    size_t bytes = bytes_in(work, MAX(count, 1));

    out->host = aligned_alloc(CACHE_LINE, ROUND_UP(bytes, CACHE_LINE));
    if (!out->host)
        return fail_no_memory(fault);
    return work->test.gpu ? gpu_allocate(work->test.gpu, bytes, &out->device, fault) : ROUNDEL_OK;
}

static void free_buffer(const workload *work, const workload_buffer *buffer)
{
    free(buffer->host);
    if (buffer->device)
        gpu_release(work->test.gpu, buffer->device);
}

/* Returns the address that an operation gets for a place in the buffer's host memory. */
static char *operand(const workload_buffer *buffer, char *place)
{
    return place && buffer->device ? buffer->device + (place - buffer->host) : place;
}

static const workload_buffer *output_buffer(const workload *work, const workload_tensor *tensor)
{
    return work->is_in_place ? &tensor->first : &tensor->second;
}

typedef enum direction {
    TO_DEVICE,
    TO_HOST
} direction;

static roundel_status copy_part(const workload *work, const workload_buffer *buffer, char *place,
                                int64_t count, direction way, roundel_fault *fault)
{
    char *device = operand(buffer, place);

    if (!place)
        return ROUNDEL_OK;
    if (way == TO_HOST)
        return gpu_copy(work->test.gpu, place, device, bytes_in(work, count), fault);
    return gpu_copy(work->test.gpu, device, place, bytes_in(work, count), fault);
}

/* Copies the inputs and the outputs between the host's memory and the GPU's, if there is one. */
static roundel_status copy_buffers(const workload *work, direction way, roundel_fault *fault)
{
    for (size_t i = 0; work->test.gpu && i < work->tensor_count; i++) {
        const workload_tensor *tensor = &work->tensors[i];

        if (copy_part(work, &tensor->first, tensor->input, tensor->count * input_parts(work), way,
                      fault) != ROUNDEL_OK ||
            copy_part(work, output_buffer(work, tensor), tensor->output,
                      tensor->count * output_parts(work), way, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static roundel_status prepare_checks(workload *work, roundel_fault *fault)
{
    if (!pattern_create(&work->inputs, work->test.type) ||
        !pattern_create(&work->results, work->test.type))
        return fail_no_memory(fault);
    pattern_set_inputs(&work->inputs, &work->test, work->rank);
    if (trial_reduces_by(&work->test, ROUNDEL_ADASUM))
        return adasum_tree_create(&work->tree, work->group, fault);
    if (work->test.reduction)
        pattern_set_reduced(&work->results, &work->test);
    return ROUNDEL_OK;
}

roundel_status workload_create(workload *work, roundel_group *group, const trial *test,
                               const model *network, bool only_in_place, roundel_fault *fault)
{
    int parts = collective_parts(test->kind, test->ranks);
    double bytes = (double)network->element_count * parts * (double)test->type->bytes;

    *work = (workload){.group = group, .rank = roundel_rank(group), .test = *test};
    if (workload_check_memory(group, only_in_place ? bytes : 2 * bytes, fault) != ROUNDEL_OK)
        return fault->status;
    work->tensors = calloc(network->tensor_count, sizeof *work->tensors);
    work->ops = calloc(network->tensor_count * MAX_OPS_PER_TENSOR, sizeof *work->ops);
    work->requests = calloc(network->tensor_count * MAX_OPS_PER_TENSOR, sizeof(roundel_request *));
    if (!work->tensors || !work->ops || !work->requests)
        return fail_no_memory(fault);

    work->tensor_count = network->tensor_count;
    for (size_t i = 0; i < work->tensor_count; i++) {
        workload_tensor *tensor = &work->tensors[i];

        tensor->description = &network->tensors[i];
        tensor->count = tensor->description->count;
        if (allocate_buffer(work, tensor->count * parts, &tensor->first, fault) != ROUNDEL_OK ||
            (!only_in_place &&
             allocate_buffer(work, tensor->count * parts, &tensor->second, fault) != ROUNDEL_OK))
            return fault->status;
    }
    return prepare_checks(work, fault);
}

/* Whatever was accepted is waited for, even after a failure, since its buffers are in use. */
static void wait_ignoring_errors(workload *work)
{
    roundel_fault ignored;

    workload_finish(work, &ignored);
}

void workload_free(workload *work)
{
    wait_ignoring_errors(work);
    for (size_t i = 0; i < work->tensor_count; i++) {
        free_buffer(work, &work->tensors[i].first);
        free_buffer(work, &work->tensors[i].second);
    }
    free(work->tensors);
    free(work->ops);
    free(work->requests);
    pattern_free(&work->inputs);
    pattern_free(&work->results);
    adasum_tree_free(&work->tree);
}

void workload_resize(workload *work, int64_t count)
{
    for (size_t i = 0; i < work->tensor_count; i++)
        work->tensors[i].count = count;
}

void workload_set_priority(workload *work, int priority)
{
    work->test.priority = priority;
}

/* In place, the shorter of the input and the output is this rank's part of the longer. */
static void place(const workload *work, workload_tensor *tensor)
{
    const collective *kind = work->test.kind;
    char *own_part = tensor->first.host;

    if (kind->scatters || kind->gathers)
        own_part += bytes_in(work, work->rank * tensor->count);
    tensor->input = work->is_in_place && kind->gathers ? own_part : tensor->first.host;
    if (kind->id == ROUNDEL_REDUCE && work->rank != work->test.root)
        tensor->output = NULL;
    else if (work->is_in_place)
        tensor->output = kind->scatters ? own_part : tensor->first.host;
    else
        tensor->output = tensor->second.host;
}

static void add_ops(workload *work, const workload_tensor *tensor)
{
    const trial *test = &work->test;
    roundel_op op = {
        .struct_size = sizeof op,
        .collective = test->kind->id,
        .name = tensor->description->name,
        .input = operand(&tensor->first, tensor->input),
        .output = operand(output_buffer(work, tensor), tensor->output),
        .count = tensor->count * input_parts(work),
        .shape = tensor->description->dimensions > 0 ? tensor->description->shape : NULL,
        .dimensions = tensor->description->dimensions,
        .dtype = test->type->dtype,
        .reduction = test->reduction ? test->reduction->reduction : ROUNDEL_SUM,
        .root = MAX(test->root, 0),
        .priority = test->priority,
        .ordered = test->is_ordered,
        .wire_dtype = test->wire ? test->wire->dtype : 0,
        .memory = test->gpu ? ROUNDEL_MEMORY_CUDA : ROUNDEL_MEMORY_HOST,
        .device = test->gpu ? test->gpu->ordinal : 0,
    };

    if (op.collective == ROUNDEL_SEND) {
        roundel_op *receive = &work->ops[work->op_count++];

        *receive = op;
        receive->collective = ROUNDEL_RECEIVE;
        receive->input = NULL;
        receive->peer = test->kind->source(test, work->rank, 0);
        op.output = NULL;
        op.peer = (work->rank + 1) % test->ranks;
    }
    work->ops[work->op_count++] = op;
}

/* The inputs lie end to end in the pattern, so that two of one size cannot be mixed up unseen. */
roundel_status workload_refill(workload *work, bool in_place, roundel_fault *fault)
{
    int64_t position = 0;

    work->is_in_place = in_place;
    for (size_t i = 0; i < work->tensor_count; i++) {
        workload_tensor *tensor = &work->tensors[i];

        place(work, tensor);
        if (tensor->output && (!in_place || work->test.kind->gathers))
            memset(tensor->output, POISON, bytes_in(work, tensor->count * output_parts(work)));
        pattern_fill(&work->inputs, position, tensor->input, tensor->count * input_parts(work));
        position += tensor->count * input_parts(work);
    }
    work->op_count = 0;
    for (size_t i = work->tensor_count; i > 0; i--)
        add_ops(work, &work->tensors[i - 1]);
    return copy_buffers(work, TO_DEVICE, fault);
}

static int64_t count_wrong_in_part(workload *work, int part)
{
    const trial *test = &work->test;
    int64_t position = 0;
    int64_t wrong = 0;

    if (test->kind->source)
        pattern_set_inputs(&work->results, test, test->kind->source(test, work->rank, part));
    for (size_t i = 0; i < work->tensor_count && work->tensors[i].output; i++) {
        const workload_tensor *tensor = &work->tensors[i];
        const char *got = tensor->output + bytes_in(work, part * tensor->count);
        int64_t first = position + (test->kind->scatters ? work->rank * tensor->count : 0);

        if (trial_reduces_by(test, ROUNDEL_ADASUM))
            wrong += adasum_count_wrong(&work->tree, test, first, got, tensor->count);
        else
            wrong += pattern_count_wrong(&work->results, first, got, tensor->count);
        position += tensor->count * input_parts(work);
    }
    return wrong;
}

/* An input that has changed counts as wrong too. */
roundel_status workload_count_wrong(workload *work, int64_t *wrong, roundel_fault *fault)
{
    int64_t position = 0;

    if (copy_buffers(work, TO_HOST, fault) != ROUNDEL_OK)
        return fault->status;
    for (int part = 0; part < output_parts(work); part++)
        *wrong += count_wrong_in_part(work, part);
    for (size_t i = 0; i < work->tensor_count; i++) {
        const workload_tensor *tensor = &work->tensors[i];
        int64_t count = tensor->count * input_parts(work);

        if (!work->is_in_place || !tensor->output)
            *wrong += pattern_count_wrong(&work->inputs, position, tensor->input, count);
        position += count;
    }
    return ROUNDEL_OK;
}

roundel_status workload_start(workload *work, roundel_fault *fault)
{
    size_t step = work->test.is_grouped ? work->op_count : 1;

    for (; work->pending_count < work->op_count; work->pending_count += step) {
        const roundel_op *ops = &work->ops[work->pending_count];
        roundel_request **requests = &work->requests[work->pending_count];
        roundel_status status = work->test.is_grouped
                                    ? roundel_submit_grouped(work->group, ops, (int)step, requests)
                                    : roundel_submit(work->group, ops, requests);

        if (from_library(status, fault) != ROUNDEL_OK) {
            wait_ignoring_errors(work);
            return status;
        }
    }
    return ROUNDEL_OK;
}

bool workload_is_complete(const workload *work)
{
    for (size_t i = 0; i < work->pending_count; i++)
        if (!roundel_test(work->requests[i]))
            return false;
    return true;
}

roundel_status workload_finish(workload *work, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    for (size_t i = 0; i < work->pending_count; i++) {
        roundel_status outcome = roundel_wait(work->requests[i]);

        if (status == ROUNDEL_OK)
            status = from_library(outcome, fault);
    }
    work->pending_count = 0;
    return status;
}

roundel_status workload_run(void *user, roundel_fault *fault)
{
    workload *work = user;

    if (work->op_count == 1 && !work->test.is_grouped)
        return from_library(roundel_execute(work->group, work->ops), fault);
    if (workload_start(work, fault) != ROUNDEL_OK)
        return fault->status;
    return workload_finish(work, fault);
}

roundel_status workload_check(workload *work, int runs, int64_t *wrong, roundel_fault *fault)
{
    *wrong = 0;
    for (int i = 0; i < runs; i++) {
        if (workload_refill(work, work->is_in_place, fault) != ROUNDEL_OK ||
            workload_run(work, fault) != ROUNDEL_OK ||
            workload_count_wrong(work, wrong, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}
