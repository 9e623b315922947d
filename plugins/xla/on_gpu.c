/* The custom calls for CUDA. */
#include <stdio.h>
#include <stdlib.h>

#include "calls.h"
#include "cuda_driver.h"
#include "escape.h"
#include "work.h"

enum {
    /* XLA may align its buffers to less, so the Python side asks for this many bytes more. */
    WORKSPACE_ALIGNMENT = 256
};

roundel_status gpu_find_ordinal(const void *memory, int *ordinal, roundel_fault *fault)
{
    unsigned attribute = DRIVER_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    void *answer = ordinal;

    if (cuda_driver_load(fault) != ROUNDEL_OK)
        return fault->status;
    return CUDA(fault, cuPointerGetAttributes, 1, &attribute, &answer, cuda_address(memory));
}

static bool succeeded(roundel_status result, const roundel_fault *fault, void *status)
{
    char message[sizeof fault->message + sizeof "roundel: "];

    if (result == ROUNDEL_OK)
        return true;
    (void)snprintf(message, sizeof message, "roundel: %s", fault->message);
    xla_set_failure(status, escape(message).string);
    return false;
}

/* A copy would need pinned memory that lasts until the stream gets there. */
static bool write_numbers(CUstream stream, int32_t *to, const int32_t *numbers, size_t count,
                          void *status)
{
    roundel_fault fault;
    roundel_status result = cuda_driver_load(&fault);

    for (size_t i = 0; i < count && result == ROUNDEL_OK; i++)
        result =
            CUDA(&fault, cuMemsetD32Async, cuda_address(to + i), (unsigned)numbers[i], 1, stream);
    return succeeded(result, &fault, status);
}

static bool write_number(CUstream stream, int32_t *to, int32_t number, void *status)
{
    return write_numbers(stream, to, &number, 1, status);
}

/* It waits for the stream. */
static bool read_operand(CUstream stream, void *to, const void *from, size_t bytes, void *status)
{
    roundel_fault fault;
    roundel_status result = cuda_driver_load(&fault);

    if (result == ROUNDEL_OK)
        result = CUDA(&fault, cuStreamSynchronize, stream);
    if (result == ROUNDEL_OK)
        result = CUDA(&fault, cuMemcpy, cuda_address(to), cuda_address(from), bytes);
    return succeeded(result, &fault, status);
}

static char *aligned(char *memory)
{
    return memory + (-(uintptr_t)memory % WORKSPACE_ALIGNMENT);
}

/* XLA reuses a buffer only for later work on its stream, so the operations can be stream-ordered.
 */
static void run_collective(xla_collective *call, CUstream stream, void **buffers, void *status)
{
    void **results = buffers + call->count + 1;
    void *token = results[call->count];
    roundel_fault fault;
    int ordinal = 0;

    if (!succeeded(gpu_find_ordinal(token, &ordinal, &fault), &fault, status) ||
        !write_number(stream, token, 0, status))
        return;
    for (size_t i = 0; i < call->count; i++) {
        roundel_op *op = &call->ops[i];

        op->input = buffers[i];
        op->output = results[i];
        op->memory = ROUNDEL_MEMORY_CUDA;
        op->device = ordinal;
        op->stream = stream;
        op->stream_ordered = 1;
        op->workspace = call->has_workspace ? aligned(results[call->count + 1]) : NULL;
    }
    (void)xla_collective_run(call, status);
}

void xla_collective_on_gpu(void *stream, void **buffers, const char *text, size_t length,
                           void *status)
{
    xla_collective call;

    if (xla_collective_read(&call, text, length, status))
        run_collective(&call, stream, buffers, status);
    xla_collective_free(&call);
}

void xla_place_on_gpu(void *stream, void **buffers, const char *text, size_t length, void *status)
{
    enum {
        PROCESS_SET,
        FACTS = 2,
        TOKEN
    };
    int32_t process_set;
    int32_t facts[PLACE_FACTS];

    (void)text;
    (void)length;
    if (!read_operand(stream, &process_set, buffers[PROCESS_SET], sizeof process_set, status))
        return;
    if (read_place(process_set, facts) != ROUNDEL_OK)
        xla_set_failure(status, escape(runtime->last_error()).string);
    else if (write_numbers(stream, buffers[FACTS], facts, PLACE_FACTS, status))
        (void)write_number(stream, buffers[TOKEN], 0, status);
}

/* The check's key is also the text, which saves waiting for the operand. */
void xla_drift_turn_on_gpu(void *stream, void **buffers, const char *text, size_t length,
                           void *status)
{
    enum {
        TURN = 2,
        TOKEN
    };
    char key[sizeof "2147483647"];

    (void)snprintf(key, sizeof key, "%.*s", (int)length, text);
    if (write_number(stream, buffers[TURN], drift_turn((int32_t)strtol(key, NULL, 10)), status))
        (void)write_number(stream, buffers[TOKEN], 0, status);
}

/* The host has to wait for the sample, since only it can stop the step before the update. */
void xla_compare_replicas_on_gpu(void *stream, void **buffers, const char *labels, size_t length,
                                 void *status)
{
    enum {
        HEADER,
        VALUES,
        PASSED = 3,
        TOKEN
    };
    drift_header header;

    if (!read_operand(stream, &header, buffers[HEADER], sizeof header, status))
        return;

    size_t count = (size_t)header.settings + (size_t)SAMPLED_VARIABLES * SAMPLE_WIDTH;
    float *values = malloc(count * sizeof *values);
    if (values == NULL)
        xla_set_failure(status, "roundel: out of memory");
    else if (read_operand(stream, values, buffers[VALUES], count * sizeof *values, status) &&
             xla_compare_replicas(&header, values, labels, length, status) &&
             write_number(stream, buffers[PASSED], 0, status))
        (void)write_number(stream, buffers[TOKEN], 0, status);
    free(values);
}
