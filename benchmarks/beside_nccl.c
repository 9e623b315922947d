/* Times a float32 sum and an average of device tensors in Roundel and in NCCL itself, in the same
 * processes and in turns. Each variant puts a step on one stream and then waits for that stream, as
 * a trainer does. They are out of place, so that a single rank has a copy to make too.
 *
 * Usage: beside_nccl [BYTES|small...], with a GPU for each rank. benchmarks/nccl does that. */
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <roundel/roundel.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "turns.h"

/* A variant is a set of these. Without any, it is NCCL's sum with one call for each tensor. */
enum {
    IN_ROUNDEL = 1,
    AVERAGE = 2,
    /* One submit, or one NCCL group, for the whole step. Only several tensors can be grouped. */
    GROUPED = 4,
    VARIANTS = 8
};

/* NCCL scales each rank's part of an average, and so rounds once for each. */
static const float average_tolerance = 1e-5F;

/* The `small` model of `roundel bench`. */
enum {
    SMALL_TENSORS = 1000,
    SMALL_COUNT = 256
};

typedef struct benchmark {
    int device;
    cudaStream_t stream;
    ncclComm_t communicator;
    int tensors;
    size_t count;
    roundel_op sums[SMALL_TENSORS];
    roundel_op averages[SMALL_TENSORS];
    /* The sums' and the averages'. A trainer does not change the reduction of a name. */
    char names[2][SMALL_TENSORS][24];
} benchmark;

static roundel_group *group;

/* The other ranks find this one lost. Exit handlers could wait for a device that waits for them. */
static _Noreturn void give_up(const char *reason)
{
    (void)fprintf(stderr, "beside_nccl: %s\n", reason);
    _Exit(EXIT_FAILURE);
}

static void expect_roundel(roundel_status status)
{
    if (status != ROUNDEL_OK)
        give_up(roundel_last_error());
}

static void expect_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        give_up(cudaGetErrorString(error));
}

static void expect_nccl(ncclResult_t result)
{
    if (result != ncclSuccess)
        give_up(ncclGetErrorString(result));
}

static double on_slowest_rank(double seconds)
{
    expect_roundel(
        roundel_allreduce(group, "slowest", &seconds, &seconds, 1, ROUNDEL_FLOAT64, ROUNDEL_MAX));
    return seconds;
}

static void step_in_nccl(const benchmark *self, int variant)
{
    if (variant & GROUPED)
        expect_nccl(ncclGroupStart());
    for (const roundel_op *op = self->sums; op < self->sums + self->tensors; op++)
        expect_nccl(ncclAllReduce(op->input, op->output, self->count, ncclFloat32,
                                  variant & AVERAGE ? ncclAvg : ncclSum, self->communicator,
                                  self->stream));
    if (variant & GROUPED)
        expect_nccl(ncclGroupEnd());
}

static void step_in_roundel(const benchmark *self, int variant)
{
    const roundel_op *ops = variant & AVERAGE ? self->averages : self->sums;
    roundel_request *requests[SMALL_TENSORS];

    if (self->tensors == 1) {
        expect_roundel(roundel_execute(group, ops));
        return;
    }
    if (variant & GROUPED)
        expect_roundel(roundel_submit_grouped(group, ops, self->tensors, requests));
    for (int i = 0; !(variant & GROUPED) && i < self->tensors; i++)
        expect_roundel(roundel_submit(group, &ops[i], &requests[i]));
    for (int i = 0; i < self->tensors; i++)
        expect_roundel(roundel_wait(requests[i]));
}

/* The wait also keeps the two communicators from being on the device at once. */
static void step(const void *subject, int variant)
{
    const benchmark *self = subject;

    if (variant & IN_ROUNDEL)
        step_in_roundel(self, variant);
    else
        step_in_nccl(self, variant);
    expect_cuda(cudaStreamSynchronize(self->stream));
}

/* A rank's input is a multiple of it. Sums are exact on up to 180 ranks. */
static float pattern(const benchmark *self, int tensor, size_t position)
{
    return (float)(((size_t)tensor * self->count + position) % 1021 + 1);
}

static void check(const benchmark *self, int variant, float *host)
{
    size_t bytes = self->count * sizeof *host;
    int rank_total = roundel_size(group) * (roundel_size(group) + 1) / 2;
    float factor = (float)rank_total / (float)(variant & AVERAGE ? roundel_size(group) : 1);
    float tolerance = variant & AVERAGE ? average_tolerance : 0;

    for (int i = 0; i < self->tensors; i++)
        expect_cuda(cudaMemsetAsync(self->sums[i].output, 0, bytes, self->stream));
    step(self, variant);
    for (int i = 0; i < self->tensors; i++) {
        expect_cuda(cudaMemcpy(host, self->sums[i].output, bytes, cudaMemcpyDeviceToHost));
        for (size_t at = 0; at < self->count; at++) {
            float expected = factor * pattern(self, i, at);

            if (!(fabsf(host[at] - expected) <= tolerance * expected))
                give_up(variant & IN_ROUNDEL ? "Roundel's result is wrong"
                                             : "NCCL's result is wrong");
        }
    }
}

static void add_tensor(benchmark *self, float *host)
{
    size_t bytes = self->count * sizeof *host;
    int index = self->tensors++;
    void *input;
    void *output;

    for (size_t at = 0; at < self->count; at++)
        host[at] = (float)(roundel_rank(group) + 1) * pattern(self, index, at);
    expect_cuda(cudaMalloc(&input, bytes));
    expect_cuda(cudaMalloc(&output, bytes));
    expect_cuda(cudaMemcpy(input, host, bytes, cudaMemcpyHostToDevice));
    expect_cuda(cudaDeviceSynchronize());
    (void)snprintf(self->names[0][index], sizeof self->names[0][index], "sum.%d", index);
    (void)snprintf(self->names[1][index], sizeof self->names[1][index], "average.%d", index);
    self->sums[index] = (roundel_op){
        .struct_size = sizeof(roundel_op),
        .collective = ROUNDEL_ALLREDUCE,
        .name = self->names[0][index],
        .input = input,
        .output = output,
        .count = (int64_t)self->count,
        .dtype = ROUNDEL_FLOAT32,
        .memory = ROUNDEL_MEMORY_CUDA,
        .device = self->device,
        .stream = self->stream,
        .stream_ordered = 1,
    };
    self->averages[index] = self->sums[index];
    self->averages[index].name = self->names[1][index];
    self->averages[index].reduction = ROUNDEL_AVERAGE;
}

static void free_tensors(benchmark *self)
{
    for (; self->tensors > 0; self->tensors--) {
        expect_cuda(cudaFree((void *)self->sums[self->tensors - 1].input));
        expect_cuda(cudaFree(self->sums[self->tensors - 1].output));
    }
}

static void print_row(const char *subject, const times *all, int variant, int baseline)
{
    spread ratio = ratio_of(all, baseline, variant);

    printf("%10s %-8s %-8s %-8s %11.2f %11.2f %7.3f  %.3f-%.3f\n", subject,
           variant & GROUPED ? "grouped" : "single", variant & AVERAGE ? "average" : "sum",
           baseline & AVERAGE ? "ncclAvg" : "ncclSum", median_microseconds(all, variant),
           median_microseconds(all, baseline), ratio.median, ratio.lower_quartile,
           ratio.upper_quartile);
    (void)fflush(stdout);
}

/* An average also stands beside a bare sum, since ncclAvg cannot use an NVLink switch. */
static void print_rows(const char *subject, const times *all, int variants)
{
    for (int baseline = 0; baseline < variants; baseline += AVERAGE) {
        print_row(subject, all, baseline | IN_ROUNDEL, baseline);
        if (baseline & AVERAGE)
            print_row(subject, all, baseline | IN_ROUNDEL, baseline & ~AVERAGE);
    }
}

static size_t count_in(const char *size)
{
    char *end;
    long bytes = strtol(size, &end, 10);

    if (*end != '\0' || bytes < (long)sizeof(float) || bytes > 1L << 32)
        give_up("an argument must be \"small\", or a size from 4 to 4294967296 bytes");
    return (size_t)bytes / sizeof(float);
}

static void run_subject(benchmark *self, const char *subject)
{
    int tensors = strcmp(subject, "small") == 0 ? SMALL_TENSORS : 1;
    int variants = tensors > 1 ? VARIANTS : GROUPED;

    self->count = tensors > 1 ? SMALL_COUNT : count_in(subject);

    float *host = malloc(self->count * sizeof *host);
    if (host == NULL)
        give_up("out of memory");
    while (self->tensors < tensors)
        add_tensor(self, host);
    for (int variant = 0; variant < variants; variant++)
        check(self, variant, host);
    free(host);

    times all = take_turns(&(workload){step, self, variants, on_slowest_rank});
    if (roundel_rank(group) == 0)
        print_rows(subject, &all, variants);
    free_tensors(self);
}

static void open_device(benchmark *self)
{
    int devices = 0;
    ncclUniqueId id;

    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices < roundel_local_size(group))
        give_up("each rank needs a GPU of its own, and this host has too few");
    self->device = roundel_local_rank(group);
    expect_cuda(cudaSetDevice(self->device));
    expect_cuda(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    if (roundel_rank(group) == 0)
        expect_nccl(ncclGetUniqueId(&id));
    expect_roundel(roundel_broadcast(group, "id", &id, sizeof id, ROUNDEL_UINT8, 0));
    expect_nccl(
        ncclCommInitRank(&self->communicator, roundel_size(group), id, roundel_rank(group)));
}

static void print_heading(const benchmark *self)
{
    struct cudaDeviceProp properties;
    int version;

    expect_cuda(cudaGetDeviceProperties(&properties, self->device));
    expect_nccl(ncclGetVersion(&version));
    printf("ranks %d, %s, NCCL %d.%d.%d\n", roundel_size(group), properties.name, version / 10000,
           version / 100 % 100, version % 100);
    printf("%10s %-8s %-8s %-8s %11s %11s %7s  %s\n", "bytes", "submit", "op", "beside",
           "Roundel us", "NCCL us", "ratio", "quartiles");
}

int main(int argc, char **argv)
{
    static const char *const usual[] = {"8",        "4096",     "65536",     "1048576", "4194304",
                                        "16777216", "67108864", "268435456", "small"};
    static benchmark self;

    expect_roundel(roundel_init(NULL, &group));
    open_device(&self);
    if (roundel_rank(group) == 0)
        print_heading(&self);
    for (int i = 1; i < argc; i++)
        run_subject(&self, argv[i]);
    for (size_t i = 0; argc == 1 && i < sizeof usual / sizeof *usual; i++)
        run_subject(&self, usual[i]);

    expect_roundel(roundel_shutdown(group));
    expect_nccl(ncclCommDestroy(self.communicator));
    expect_cuda(cudaStreamDestroy(self.stream));
    return 0;
}
