/* Data-parallel training on GPUs. Each gradient is handed in as soon as its kernel is on the
 * stream, and the update follows the sums on that stream, so the host waits for the GPU only to
 * print. Try `roundel run -np 2 cuda_trainer`. */
#include <roundel/roundel.h>

#include <stdio.h>
#include <stdlib.h>

#include "network.h"

enum {
    STEPS = 200,
    STEPS_FOR_A_LINE = 50
};

typedef struct trainer {
    roundel_group *group;
    int device;
    cudaStream_t stream;
    network *net;
    share own;
} trainer;

/* The other ranks find this one lost. Exit handlers could wait for a device that waits for them. */
static _Noreturn void give_up(const char *what, const char *reason)
{
    fprintf(stderr, "cuda_trainer: %s%s\n", what, reason);
    _Exit(EXIT_FAILURE);
}

static void expect_roundel(roundel_status status)
{
    if (status != ROUNDEL_OK)
        give_up("", roundel_last_error());
}

static void expect_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        give_up("CUDA failed: ", cudaGetErrorString(error));
}

static void launch(const trainer *self, stage which)
{
    expect_cuda(launch_stage(self->net, which, self->own, self->stream));
}

/* Starts a collective in place, which follows whatever is on the stream now. */
static roundel_request *start(const trainer *self, roundel_collective collective, const char *name,
                              void *floats, size_t bytes)
{
    roundel_request *request;
    roundel_op op = {
        .struct_size = sizeof op,
        .collective = collective,
        .name = name,
        .input = floats,
        .output = floats,
        .count = (int64_t)(bytes / sizeof(float)),
        .dtype = ROUNDEL_FLOAT32,
        .memory = ROUNDEL_MEMORY_CUDA,
        .device = self->device,
        .stream = self->stream,
        .stream_ordered = 1,
    };

    expect_roundel(roundel_submit(self->group, &op, &request));
    return request;
}

static void train_step(const trainer *self)
{
    network *net = self->net;
    weights *gradient = &net->gradient;
    roundel_request *sums[3];

    launch(self, DRAW_INPUTS);
    launch(self, FORWARD_HIDDEN);
    launch(self, FORWARD_OUTPUT);
    launch(self, MEASURE_LOSS);
    sums[0] = start(self, ROUNDEL_ALLREDUCE, "loss", &net->loss, sizeof net->loss);

    /* The output layer's gradient travels while the hidden layer's is computed. */
    launch(self, BACKWARD_OUTPUT);
    sums[1] = start(self, ROUNDEL_ALLREDUCE, "output", gradient->output, sizeof gradient->output);
    launch(self, BACKWARD_HIDDEN);
    sums[2] = start(self, ROUNDEL_ALLREDUCE, "hidden", gradient->hidden, sizeof gradient->hidden);

    /* Each wait ends once the device has been given the sum, and makes the stream wait for it. */
    for (int i = 0; i < 3; i++)
        expect_roundel(roundel_wait(sums[i]));
    launch(self, UPDATE);
}

static void fetch(const trainer *self, void *to, const void *from, size_t bytes)
{
    expect_cuda(cudaStreamSynchronize(self->stream));
    expect_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
}

static void print_loss(const trainer *self)
{
    float loss;

    fetch(self, &loss, &self->net->loss, sizeof loss);
    printf("step %d loss %.6f\n", self->own.step, loss);
    fflush(stdout);
}

/* Ranks that have kept in step print the same. */
static void print_checksum(const trainer *self)
{
    unsigned char bytes[sizeof(weights)];
    unsigned checksum = 0;

    fetch(self, bytes, &self->net->values, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        checksum = checksum * 31 + bytes[i];
    printf("weights %08x\n", checksum);
}

static void open_device(trainer *self)
{
    int devices = 0;
    cudaError_t error = cudaGetDeviceCount(&devices);

    if (error != cudaSuccess || devices == 0)
        give_up("no usable GPU: ", cudaGetErrorString(error));
    self->device = roundel_local_rank(self->group) % devices;
    expect_cuda(cudaSetDevice(self->device));
    expect_cuda(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    expect_cuda(cudaMalloc((void **)&self->net, sizeof *self->net));
}

int main(void)
{
    trainer self = {0};

    expect_roundel(roundel_init(NULL, &self.group));
    open_device(&self);

    int rank = roundel_rank(self.group);
    int size = roundel_size(self.group);
    self.own.first = BATCH * rank / size;
    self.own.count = BATCH * (rank + 1) / size - self.own.first;

    if (rank == 0)
        launch(&self, INITIALIZE);
    expect_roundel(roundel_wait(
        start(&self, ROUNDEL_BROADCAST, "weights", &self.net->values, sizeof self.net->values)));
    for (; self.own.step <= STEPS; self.own.step++) {
        roundel_span step = {.kind = ROUNDEL_SPAN_STEP};

        roundel_begin_span(self.group, &step);
        train_step(&self);
        roundel_end_span(self.group, &step);
        if (rank == 0 && self.own.step % STEPS_FOR_A_LINE == 0)
            print_loss(&self);
    }
    print_checksum(&self);

    /* A sum that fails after its wait has returned fails the group, and so the next call. */
    expect_roundel(roundel_barrier(self.group, "done"));
    expect_roundel(roundel_shutdown(self.group));
    expect_cuda(cudaFree(self.net));
    expect_cuda(cudaStreamDestroy(self.stream));
    return EXIT_SUCCESS;
}
