#include "workload.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives.h"
#include "macros.h"

/* Fills outputs beforehand, so that an earlier run's results cannot pass for new ones. */
enum {
    POISON = 0xa5
};

roundel_status from_library(roundel_status status, roundel_fault *fault)
{
    return status == ROUNDEL_OK ? status : fail(fault, status, "%s", roundel_last_error());
}

/* With overcommit, the allocations would succeed and the kernel would kill someone later. */
static roundel_status check_memory(double bytes, int local_ranks, roundel_fault *fault)
{
    long pages = sysconf(_SC_PHYS_PAGES);
    double installed = (double)pages * (double)sysconf(_SC_PAGESIZE);

    if (pages > 0 && bytes * local_ranks > installed)
        return fail(fault, ROUNDEL_ERROR_NO_MEMORY,
                    "the buffers need %.1f GiB of memory, and this host has %.1f GiB",
                    bytes * local_ranks / 0x1p30, installed / 0x1p30);
    return ROUNDEL_OK;
}

static void *allocate_buffer(const trial *test, int64_t count)
{
    size_t bytes = MAX((size_t)count, 1) * test->type->bytes;

    return aligned_alloc(CACHE_LINE, ROUND_UP(bytes, CACHE_LINE));
}

static roundel_op describe(const trial *test, const model_tensor *tensor)
{
    return (roundel_op){
        .struct_size = sizeof(roundel_op),
        .collective = test->kind->id,
        .name = tensor->name,
        .count = tensor->count,
        .shape = tensor->dimensions > 0 ? tensor->shape : NULL,
        .dimensions = tensor->dimensions,
        .dtype = test->type->dtype,
        .reduction = test->reduction ? test->reduction->reduction : ROUNDEL_SUM,
        .root = MAX(test->root, 0),
    };
}

roundel_status workload_create(workload *work, roundel_group *group, const trial *test,
                               const model *network, bool only_in_place, roundel_fault *fault)
{
    double bytes = (double)network->element_count * (double)test->type->bytes;

    *work = (workload){.group = group};
    if (check_memory(only_in_place ? bytes : 2 * bytes, roundel_local_size(group), fault) !=
        ROUNDEL_OK)
        return fault->status;
    work->tensors = calloc(network->tensor_count, sizeof *work->tensors);
    if (!work->tensors || !pattern_of_inputs(test, roundel_rank(group), &work->inputs) ||
        !pattern_of_results(test, &work->results))
        return fail_no_memory(fault);

    work->tensor_count = network->tensor_count;
    for (size_t i = 0; i < work->tensor_count; i++) {
        workload_tensor *tensor = &work->tensors[i];

        tensor->op = describe(test, &network->tensors[i]);
        tensor->input = allocate_buffer(test, tensor->op.count);
        tensor->output = only_in_place ? NULL : allocate_buffer(test, tensor->op.count);
        if (!tensor->input || (!only_in_place && !tensor->output))
            return fail_no_memory(fault);
    }
    return ROUNDEL_OK;
}

void workload_free(workload *work)
{
    for (size_t i = 0; i < work->tensor_count; i++) {
        free(work->tensors[i].input);
        free(work->tensors[i].output);
    }
    free(work->tensors);
    pattern_free(&work->inputs);
    pattern_free(&work->results);
}

void workload_resize(workload *work, int64_t count)
{
    for (size_t i = 0; i < work->tensor_count; i++)
        work->tensors[i].op.count = count;
}

/* The tensors lie end to end in the pattern, so that two of one size cannot be mixed up unseen. */
static void refill(workload *work, bool in_place)
{
    int64_t position = 0;

    for (size_t i = 0; i < work->tensor_count; i++) {
        workload_tensor *tensor = &work->tensors[i];

        tensor->op.input = tensor->input;
        tensor->op.output = in_place ? tensor->input : tensor->output;
        pattern_fill(&work->inputs, position, tensor->input, tensor->op.count);
        if (!in_place)
            memset(tensor->output, POISON, (size_t)tensor->op.count * work->inputs.type->bytes);
        position += tensor->op.count;
    }
}

/* An input that has changed counts as wrong too. */
static int64_t count_wrong(const workload *work)
{
    int64_t position = 0;
    int64_t wrong = 0;

    for (size_t i = 0; i < work->tensor_count; i++) {
        const roundel_op *op = &work->tensors[i].op;

        wrong += pattern_count_wrong(&work->results, position, op->output, op->count);
        if (op->input != op->output)
            wrong += pattern_count_wrong(&work->inputs, position, op->input, op->count);
        position += op->count;
    }
    return wrong;
}

/* Whatever was accepted is waited for, even after a failure, since its buffers are in use. */
roundel_status workload_run(workload *work, roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;
    size_t unsent = work->tensor_count;

    if (work->tensor_count == 1)
        return from_library(roundel_execute(work->group, &work->tensors[0].op), fault);

    for (; unsent > 0; unsent--) {
        workload_tensor *tensor = &work->tensors[unsent - 1];

        status = from_library(roundel_submit(work->group, &tensor->op, &tensor->request), fault);
        if (status != ROUNDEL_OK)
            break;
    }
    for (size_t i = work->tensor_count; i > unsent; i--) {
        roundel_status outcome = roundel_wait(work->tensors[i - 1].request);

        if (status == ROUNDEL_OK)
            status = from_library(outcome, fault);
    }
    return status;
}

roundel_status workload_prepare(workload *work, bool in_place, int warmups, roundel_fault *fault)
{
    refill(work, in_place);
    for (int i = 0; i < warmups; i++)
        if (workload_run(work, fault) != ROUNDEL_OK)
            return fault->status;
    return from_library(roundel_barrier(work->group, "bench.start"), fault);
}

roundel_status workload_check(workload *work, bool in_place, int runs, int64_t *wrong,
                              roundel_fault *fault)
{
    *wrong = 0;
    /* Refilling would take a core from ranks whose clocks are still running. */
    if (from_library(roundel_barrier(work->group, "bench.stop"), fault) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < runs; i++) {
        refill(work, in_place);
        if (workload_run(work, fault) != ROUNDEL_OK)
            return fault->status;
        *wrong += count_wrong(work);
    }
    return ROUNDEL_OK;
}
