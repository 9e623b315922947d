/* The buffers hold rubbish until a stream copies the data in from a spare copy on the device, so
 * an operation that does not wait for that stream goes wrong. For one thread. */
#include "on_device.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The legacy stream, and some that do not wait for it. */
    STREAMS = 4,
    ALIGNMENT = 256,
    RUBBISH = 0x5e
};

typedef struct device_copy {
    /* The trial's memory and then the allocator's, and after those the spare copy of both. */
    char *live;
    size_t grant_offset;
    size_t bytes;
    cudaStream_t input_stream;
    cudaEvent_t ready;
} device_copy;

static cudaStream_t streams[STREAMS];

void expect_cuda(const char *file, int line, cudaError_t error)
{
    if (error != cudaSuccess)
        expectation_failed(file, line, "CUDA failed: %s", cudaGetErrorString(error));
}

int device_choose(const job *job)
{
    int count;

    EXPECT_CUDA(cudaGetDeviceCount(&count));
    EXPECT_CUDA(cudaSetDevice(roundel_local_rank(job->group) % count));
    return roundel_local_rank(job->group) % count;
}

static cudaStream_t stream_numbered(uint64_t number)
{
    cudaStream_t *chosen = &streams[number % STREAMS];

    if (chosen != streams && *chosen == NULL)
        EXPECT_CUDA(cudaStreamCreateWithFlags(chosen, cudaStreamNonBlocking));
    return *chosen;
}

void device_set_ordering(trial *self, cudaStream_t stream, bool by_event, bool stream_ordered)
{
    device_copy *copy = self->device_copy;

    if (by_event && copy->ready == NULL)
        EXPECT_CUDA(cudaEventCreateWithFlags(&copy->ready, cudaEventDisableTiming));
    copy->input_stream = stream;
    self->op.stream = by_event ? stream_numbered(stream == streams[1] ? 2 : 1) : stream;
    self->op.ready_event = by_event ? copy->ready : NULL;
    self->op.stream_ordered = stream_ordered;
}

static void rebase(roundel_op *op, const char *from, char *to)
{
    if (op->input != NULL)
        op->input = to + ((const char *)op->input - from);
    if (op->output != NULL)
        op->output = to + ((const char *)op->output - from);
}

static size_t aligned(size_t bytes)
{
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static void fill(const trial *self, const device_copy *copy)
{
    char *image = allocate(2 * copy->bytes);

    memset(image, RUBBISH, copy->bytes);
    memset(image + copy->bytes, GUARD_VALUE, copy->bytes);
    memcpy(image + copy->bytes, self->memory, self->memory_bytes);
    EXPECT_CUDA(cudaMemcpy(copy->live, image, 2 * copy->bytes, cudaMemcpyHostToDevice));
    /* A copy from pageable memory may return before the device has the bytes. */
    EXPECT_CUDA(cudaStreamSynchronize(NULL));
    free(image);
}

static void upload(trial *self, size_t grant_bytes)
{
    device_copy *copy = self->device_copy = allocate(sizeof *copy);
    uint64_t state = self->seed * ROUNDEL_MAX_RANKS + (uint64_t)self->job->rank;

    self->op.memory = ROUNDEL_MEMORY_CUDA;
    self->op.device = device_choose(self->job);
    copy->grant_offset = aligned(self->memory_bytes);
    copy->bytes = copy->grant_offset + aligned(grant_bytes);
    EXPECT_CUDA(cudaMalloc((void **)&copy->live, 2 * copy->bytes));
    fill(self, copy);
    rebase(&self->op, self->memory, copy->live);

    uint64_t bits = random_next(&state);
    device_set_ordering(self, stream_numbered(bits >> 2), bits & 1, bits & 2);
}

static void deliver(trial *self)
{
    const device_copy *copy = self->device_copy;

    EXPECT_CUDA(cudaMemcpyAsync(copy->live, copy->live + copy->bytes, copy->bytes,
                                cudaMemcpyDeviceToDevice, copy->input_stream));
    if (self->op.ready_event != NULL)
        EXPECT_CUDA(cudaEventRecord(copy->ready, copy->input_stream));
}

static size_t granted_bytes(const grant *given)
{
    return (size_t)(given->data - given->memory) + given->bytes + GUARD_BYTES;
}

static void *grant_on_device(trial *self, size_t offset)
{
    const device_copy *copy = self->device_copy;

    EXPECT(copy->grant_offset + granted_bytes(&self->grants[ROUNDEL_RESULT_VALUES]) <= copy->bytes);
    return copy->live + copy->grant_offset + offset;
}

static void download(trial *self)
{
    const device_copy *copy = self->device_copy;
    const grant *given = &self->grants[ROUNDEL_RESULT_VALUES];
    const char *result = copy->live;

    /* An operation that was refused, or had nothing to move, need not have waited for this. */
    EXPECT_CUDA(cudaStreamSynchronize(copy->input_stream));
    if (self->op.stream_ordered) {
        result += copy->bytes;
        EXPECT_CUDA(cudaMemcpyAsync(copy->live + copy->bytes, copy->live, copy->bytes,
                                    cudaMemcpyDeviceToDevice, self->op.stream));
        EXPECT_CUDA(cudaStreamSynchronize(self->op.stream));
    }
    EXPECT_CUDA(cudaMemcpy(self->memory + self->list_bytes, result + self->list_bytes,
                           self->memory_bytes - self->list_bytes, cudaMemcpyDeviceToHost));
    if (given->made && given->bytes > 0)
        EXPECT_CUDA(cudaMemcpy(given->memory, result + copy->grant_offset, granted_bytes(given),
                               cudaMemcpyDeviceToHost));
}

static void release(trial *self)
{
    device_copy *copy = self->device_copy;

    rebase(&self->op, copy->live, self->memory);
    if (copy->ready != NULL)
        EXPECT_CUDA(cudaEventDestroy(copy->ready));
    /* cudaFree() would wait for the whole device, and so hide the next trial's mistakes. */
    EXPECT_CUDA(cudaFreeAsync(copy->live, copy->input_stream));
    free(copy);
    self->device_copy = NULL;
}

static void leave(void)
{
    for (int i = 0; i < STREAMS; i++) {
        if (streams[i] != NULL)
            EXPECT_CUDA(cudaStreamDestroy(streams[i]));
        streams[i] = NULL;
    }
}

const placement device_placement = {upload, deliver, grant_on_device, download, release, leave};
