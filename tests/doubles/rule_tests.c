/* Shows that the double keeps to its rules: `rule_tests NAME`. Each case breaks one, or checks what
 * a careless caller would get and prints "as expected". Ranks are threads. */
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"
#include "expect.h"

enum {
    COUNT = 16,
    /* Far more than any call needs once it can finish. */
    MANY_POLLS = 200
};

typedef struct rank {
    int number;
    ncclComm_t comms[2];
    cudaStream_t stream;
    int *data;
} rank;

static ncclUniqueId ids[2];
static void (*each_rank)(rank *);
static pthread_barrier_t both_ranks;
static sem_t gate;

static void wait_at_gate(void *unused)
{
    (void)unused;
    EXPECT(sem_wait(&gate) == 0);
}

static ncclResult_t settle(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;

    while (state == ncclInProgress)
        ncclCommGetAsyncError(comm, &state);
    return state;
}

static ncclComm_t start_comm(int id, int size, int number)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;

    config.blocking = 0;
    EXPECT(ncclCommInitRankConfig(&comm, size, ids[id], number, &config) == ncclInProgress);
    return comm;
}

static ncclResult_t sum(rank *self, int comm, size_t count)
{
    return ncclAllReduce(self->data, self->data, count, ncclInt32, ncclSum, self->comms[comm],
                         self->stream);
}

static int first_element(const rank *self)
{
    int value;

    cudaMemcpy(&value, self->data, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}

static void *run_rank(void *argument)
{
    rank *self = argument;

    cudaSetDevice(self->number);
    cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking);
    cudaMalloc((void **)&self->data, COUNT * sizeof(int));
    cudaMemcpy(self->data, &(int){3 + self->number}, sizeof(int), cudaMemcpyHostToDevice);
    for (int i = 0; i < 2; i++) {
        self->comms[i] = start_comm(i, 2, self->number);
        EXPECT(settle(self->comms[i]) == ncclSuccess);
    }
    pthread_barrier_wait(&both_ranks);
    each_rank(self);
    pthread_barrier_wait(&both_ranks);
    for (int i = 0; i < 2; i++)
        ncclCommAbort(self->comms[i]);
    cudaFree(self->data);
    cudaStreamDestroy(self->stream);
    return NULL;
}

static void init_needs_every_rank(rank *self)
{
    ncclResult_t state;

    if (self->number == 1)
        return;
    ncclComm_t first = start_comm(0, 2, 0);
    for (int i = 0; i < MANY_POLLS; i++)
        EXPECT(ncclCommGetAsyncError(first, &state) == ncclSuccess && state == ncclInProgress);

    ncclComm_t same_device = start_comm(0, 2, 1);
    EXPECT(settle(first) == ncclInvalidUsage && settle(same_device) == ncclInvalidUsage);
    ncclCommAbort(first);
    ncclCommAbort(same_device);
}

static void sizes_differ(rank *self)
{
    settle(start_comm(0, 2 + self->number, self->number));
}

static void call_while_in_progress(rank *self)
{
    for (int i = 0; i < MANY_POLLS; i++)
        sum(self, 0, 1);
}

static void launch_follows_the_polls(rank *self)
{
    ncclResult_t result = ncclSuccess;

    if (self->number == 1)
        return;
    for (int i = 0; result == ncclSuccess; i++) {
        EXPECT(i < MANY_POLLS);
        result = sum(self, 0, 1);
        EXPECT(double_count(DOUBLE_NCCL_LAUNCHES) == i + (result == ncclSuccess));
    }
}

static void streams_run_late(rank *self)
{
    cudaLaunchHostFunc(self->stream, wait_at_gate, NULL);
    sum(self, 0, 1);
    EXPECT(settle(self->comms[0]) == ncclSuccess && first_element(self) == 3 + self->number);
    pthread_barrier_wait(&both_ranks);
    sem_post(&gate);
    cudaStreamSynchronize(self->stream);
    EXPECT(first_element(self) == 7);
}

static void host_reads_device(rank *self)
{
    printf("%d\n", *self->data);
}

static void out_of_bounds(rank *self)
{
    sum(self, 0, COUNT + 1);
    settle(self->comms[0]);
    cudaStreamSynchronize(self->stream);
}

static void other_device(rank *self)
{
    cudaSetDevice(2);
    cudaMemset(self->data, 0, 1);
    cudaDeviceSynchronize();
}

static void use_after_free(rank *self)
{
    cudaFreeAsync(self->data, self->stream);
    cudaMemsetAsync(self->data, 0, 1, self->stream);
    cudaStreamSynchronize(self->stream);
}

static void misaligned(rank *self)
{
    ncclSend((char *)self->data + 1, 1, ncclInt32, 0, self->comms[0], self->stream);
}

static void wrongly_in_place(rank *self)
{
    ncclAllGather(self->data + 1, self->data, 2, ncclInt32, self->comms[0], self->stream);
}

static void calls_differ(rank *self)
{
    sum(self, 0, 1 + (size_t)self->number);
    settle(self->comms[0]);
    cudaStreamSynchronize(self->stream);
}

static void orders_differ(rank *self)
{
    for (int i = 0; i < 2; i++) {
        sum(self, i ^ self->number, 1);
        settle(self->comms[i ^ self->number]);
    }
    cudaStreamSynchronize(self->stream);
}

static void lost_peer(rank *self)
{
    ncclResult_t state = ncclSuccess;
    bool silent = getenv("DOUBLE_SILENT_LOSS") != NULL;
    cudaEvent_t done;

    double_cut_links();
    sum(self, 0, 1);
    settle(self->comms[0]);
    cudaEventCreate(&done);
    cudaEventRecord(done, self->stream);
    for (int i = 0; silent ? i < MANY_POLLS : state == ncclSuccess; i++) {
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        state = settle(self->comms[0]);
    }
    EXPECT(state == (silent ? ncclSuccess : ncclRemoteError));
    EXPECT(cudaEventQuery(done) == cudaErrorNotReady);
    cudaEventDestroy(done);
}

static void silently_lost_peer(rank *self)
{
    if (self->number == 0)
        EXPECT(setenv("DOUBLE_SILENT_LOSS", "1", 1) == 0);
    pthread_barrier_wait(&both_ranks);
    lost_peer(self);
}

static void *poll_for_ever(void *comm)
{
    while (settle(comm) == ncclSuccess)
        continue;
    return NULL;
}

static void two_threads_enter(rank *self)
{
    pthread_t other;

    if (self->number == 1)
        return;
    sum(self, 0, 1);
    settle(self->comms[0]);
    EXPECT(pthread_create(&other, NULL, poll_for_ever, self->comms[0]) == 0);
    ncclCommDestroy(self->comms[0]);
}

static void leak(rank *self)
{
    cudaStreamCreate(&self->stream);
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(rank *);
    } cases[] = {CASE(init_needs_every_rank),
                 CASE(sizes_differ),
                 CASE(call_while_in_progress),
                 CASE(launch_follows_the_polls),
                 CASE(streams_run_late),
                 CASE(host_reads_device),
                 CASE(out_of_bounds),
                 CASE(other_device),
                 CASE(use_after_free),
                 CASE(misaligned),
                 CASE(wrongly_in_place),
                 CASE(calls_differ),
                 CASE(orders_differ),
                 CASE(lost_peer),
                 CASE(silently_lost_peer),
                 CASE(two_threads_enter),
                 CASE(leak)};
    rank ranks[2] = {{.number = 0}, {.number = 1}};
    pthread_t second;

    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0)
            each_rank = cases[i].run;
    }
    EXPECT(each_rank != NULL);
    EXPECT(sem_init(&gate, 0, 0) == 0 && pthread_barrier_init(&both_ranks, NULL, 2) == 0);
    ncclGetUniqueId(&ids[0]);
    ncclGetUniqueId(&ids[1]);
    EXPECT(pthread_create(&second, NULL, run_rank, &ranks[1]) == 0);
    run_rank(&ranks[0]);
    EXPECT(pthread_join(second, NULL) == 0);
    puts("as expected");
    return 0;
}
