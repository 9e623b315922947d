#include "rank.h"

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum {
    /* A prime, and so small that bfloat16 holds the sum of eight ranks exactly. */
    PERIOD = 31,
    PAGE = 4096,
    COMPUTE_ROUNDS = 1 << 20
};

static int own_rank;
static int job_size;

static int value_at(int rank, size_t position)
{
    return 1 + (int)((position + position / PAGE + 7 * (size_t)rank) % PERIOD);
}

static size_t width_of(const work *work)
{
    return work->dtype == FLOAT32 ? 4 : 2;
}

/* The bits of a small positive whole number. */
static uint32_t encode(dtype dtype, int value)
{
    float single = (float)value;
    uint32_t bits;

    memcpy(&bits, &single, sizeof bits);
    if (dtype == FLOAT16)
        return (bits >> 13) - ((127 - 15) << 10);
    return dtype == BFLOAT16 ? bits >> 16 : bits;
}

static int expected_at(collective collective, size_t share, size_t position)
{
    size_t own_start = (size_t)own_rank * share;
    int sum = 0;

    if (collective == BROADCAST)
        return value_at(0, position);
    if (collective == ALLGATHER || collective == ALLTOALL)
        return value_at((int)(position / share),
                        position % share + (collective == ALLTOALL ? own_start : 0));
    for (int rank = 0; rank < job_size; rank++)
        sum += value_at(rank, position + (collective == REDUCE_SCATTER ? own_start : 0));
    return sum;
}

static void fill(const work *work, const tensor *each)
{
    for (size_t i = 0; i < each->count; i++) {
        uint32_t bits = encode(work->dtype, value_at(own_rank, i));

        if (work->dtype == FLOAT32)
            ((uint32_t *)each->input)[i] = bits;
        else
            ((uint16_t *)each->input)[i] = (uint16_t)bits;
    }
}

static void verify(const work *work, const tensor *each)
{
    size_t share = each->count / (size_t)job_size;

    for (size_t i = 0; i < (work->collective == REDUCE_SCATTER ? share : each->count); i++) {
        uint32_t bits =
            work->dtype == FLOAT32 ? ((uint32_t *)each->output)[i] : ((uint16_t *)each->output)[i];

        if (bits != encode(work->dtype, expected_at(work->collective, share, i)))
            errx(1, "element %zu of %s is wrong on rank %d", i, each->name, own_rank);
    }
}

/* It leaves zeros, since any other value would overflow after a hundred sums in place. */
static void check(const work *work, int variant, performance *perform)
{
    for (size_t i = 0; i < work->tensor_count; i++)
        fill(work, &work->tensors[i]);
    perform(work, variant);
    for (size_t i = 0; i < work->tensor_count; i++) {
        verify(work, &work->tensors[i]);
        memset(work->tensors[i].output, 0, work->tensors[i].count * width_of(work));
    }
}

static void compute(const work *work, int variant)
{
    static volatile double sink;

    (void)work, (void)variant;
    for (int i = 0; i < COMPUTE_ROUNDS; i++)
        sink = sink * 0.5 + 1;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The first call brings the ranks together. */
static double time_calls(const work *work, int variant, performance *perform, long calls)
{
    perform(work, variant);

    double start = now();
    for (long i = 0; i < calls; i++)
        perform(work, variant);
    return (now() - start) / (double)calls;
}

static void *allocate(size_t bytes)
{
    size_t alignment = bytes < PAGE ? 64 : PAGE;
    void *memory = aligned_alloc(alignment, (bytes / alignment + 1) * alignment);

    if (memory == NULL)
        errx(1, "there is no memory for %zu bytes", bytes);
    return memory;
}

static void release(work *work)
{
    for (size_t i = 0; i < work->tensor_count; i++) {
        if (work->tensors[i].output != work->tensors[i].input)
            free(work->tensors[i].output);
        free(work->tensors[i].input);
    }
    free(work->tensors);
}

static long take_number(char **words)
{
    return strtol(*words, words, 10);
}

static void prepare(work *work, char *words)
{
    release(work);
    work->collective = (collective)take_number(&words);
    work->dtype = (dtype)take_number(&words);
    work->tensor_count = (size_t)take_number(&words);
    work->tensors = allocate(work->tensor_count * sizeof(tensor));
    for (size_t i = 0; i < work->tensor_count; i++) {
        tensor *each = &work->tensors[i];
        bool in_place = work->collective == ALLREDUCE || work->collective == BROADCAST;

        (void)snprintf(each->name, sizeof each->name, "gradient %zu", i);
        each->count = (size_t)take_number(&words);
        each->input = allocate(each->count * width_of(work));
        each->output = in_place ? each->input : allocate(each->count * width_of(work));
    }
}

static double run_order(work *work, char *order, performance *perform)
{
    char *words = order + strcspn(order, " ");

    if (order[0] == 'p') {
        prepare(work, words);
        return 0;
    }

    int variant = (int)take_number(&words);
    perform = work->collective == COMPUTE ? compute : perform;
    if (order[0] == 't')
        return time_calls(work, variant, perform, take_number(&words));
    check(work, variant, perform);
    return 0;
}

void serve(int rank, int size, performance *perform)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("COMPARISON_SOCKET");
    int line = socket(AF_UNIX, SOCK_STREAM, 0);
    work work = {0};
    char *order = NULL;
    size_t capacity = 0;

    own_rank = rank;
    job_size = size;
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", path != NULL ? path : "");

    FILE *orders = fdopen(line, "r");
    if (orders == NULL || connect(line, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "benchmarks/compare starts this program; cannot reach it");
    dprintf(line, "%d\n", (int)getpid());
    while (getline(&order, &capacity, orders) > 0)
        dprintf(line, "%.6e\n", run_order(&work, order, perform));
    release(&work);
    free(order);
    (void)fclose(orders);
}
