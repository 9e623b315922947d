#include "adasum.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library.h"
#include "macros.h"

enum {
    /* The tree within a host and the one across hosts have 16 levels each, and the result one. */
    MAX_LEVELS = 2 * 16 + 1
};

/* This is relative to the largest input. It covers a billion products that are summed in any order.
 */
static const double DOT_PRODUCT_TOLERANCE = 1e-7;

/* Ranks are on one host if they share a kernel and a network namespace. */
typedef struct host_identity {
    char kernel[64];
    uint64_t network;
} host_identity;

static host_identity identify_host(void)
{
    host_identity own = {0};
    struct stat network;
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");

    if (!boot || !fgets(own.kernel, sizeof own.kernel, boot))
        gethostname(own.kernel, sizeof own.kernel - 1);
    if (boot)
        fclose(boot);
    if (stat("/proc/self/ns/net", &network) == 0)
        own.network = network.st_ino;
    return own;
}

static bool is_same_host(const host_identity *left, const host_identity *right)
{
    return memcmp(left, right, sizeof *left) == 0;
}

static void sort_by_host(adasum_tree *tree, const host_identity *hosts, int size)
{
    int placed = 0;

    for (int leader = 0; leader < size; leader++) {
        int first = 0;

        while (!is_same_host(&hosts[first], &hosts[leader]))
            first++;
        if (first < leader)
            continue;
        for (int rank = leader; rank < size; rank++)
            if (is_same_host(&hosts[rank], &hosts[leader]))
                tree->ranks[placed++] = rank;
        tree->host_starts[++tree->host_count] = placed;
    }
}

roundel_status adasum_tree_create(adasum_tree *tree, roundel_group *group, roundel_fault *fault)
{
    int size = roundel_size(group);
    host_identity own = identify_host();
    host_identity *hosts = calloc((size_t)size, sizeof *hosts);
    roundel_op gather = {
        .struct_size = sizeof gather,
        .collective = ROUNDEL_ALLGATHER,
        .name = "bench.hosts",
        .input = &own,
        .output = hosts,
        .count = sizeof own,
        .dtype = ROUNDEL_UINT8,
    };

    *tree = (adasum_tree){
        .ranks = calloc((size_t)size, sizeof *tree->ranks),
        .host_starts = calloc((size_t)size + 1, sizeof *tree->host_starts),
        .levels = calloc(MAX_LEVELS, PATTERN_PERIOD * sizeof *tree->levels),
    };

    bool has_memory = hosts && tree->ranks && tree->host_starts && tree->levels;
    roundel_status status =
        has_memory ? from_library(roundel_execute(group, &gather), fault) : fail_no_memory(fault);
    if (has_memory && status == ROUNDEL_OK)
        sort_by_host(tree, hosts, size);
    free(hosts);
    return status;
}

void adasum_tree_free(adasum_tree *tree)
{
    free(tree->ranks);
    free(tree->host_starts);
    free(tree->levels);
}

/* A tensor repeats itself, so one period stands for all of it. */
typedef struct folded_tensor {
    const adasum_tree *tree;
    const trial *test;
    int64_t position;
    int64_t count;
    int length;
} folded_tensor;

static void combine(const folded_tensor *tensor, double *left, const double *right)
{
    double product = 0;
    double left_square = 0;
    double right_square = 0;

    for (int i = 0; i < tensor->length; i++) {
        int64_t repeats = DIVIDE_UP(tensor->count - i, PATTERN_PERIOD);

        product += (double)repeats * left[i] * right[i];
        left_square += (double)repeats * left[i] * left[i];
        right_square += (double)repeats * right[i] * right[i];
    }

    double left_factor = left_square > 0 ? 1 - product / (2 * left_square) : 1;
    double right_factor = right_square > 0 ? 1 - product / (2 * right_square) : 1;
    for (int i = 0; i < tensor->length; i++)
        left[i] = left_factor * left[i] + right_factor * right[i];
}

typedef void leaf_reader(const folded_tensor *tensor, int leaf, double *out);

/* The left branch is the largest full tree that leaves something for the right. */
static void combine_subtree(const folded_tensor *tensor, leaf_reader *read, int first, int count,
                            double *out)
{
    int left = 1;

    if (count == 1) {
        read(tensor, first, out);
        return;
    }
    while (2 * left < count)
        left *= 2;
    combine_subtree(tensor, read, first, left, out);
    combine_subtree(tensor, read, first + left, count - left, out + PATTERN_PERIOD);
    combine(tensor, out, out + PATTERN_PERIOD);
}

static void read_rank(const folded_tensor *tensor, int leaf, double *out)
{
    for (int i = 0; i < tensor->length; i++)
        out[i] = trial_input(tensor->test, tensor->tree->ranks[leaf],
                             (int)((tensor->position + i) % PATTERN_PERIOD));
}

static void read_host(const folded_tensor *tensor, int leaf, double *out)
{
    const int *start = &tensor->tree->host_starts[leaf];

    combine_subtree(tensor, read_rank, start[0], start[1] - start[0], out);
}

int64_t adasum_count_wrong(const adasum_tree *tree, const trial *test, int64_t position,
                           const void *buffer, int64_t count)
{
    folded_tensor tensor = {tree, test, position, count, (int)MIN(count, PATTERN_PERIOD)};
    double limit = (double)element_exact_limit(test->type);
    int64_t wrong = 0;

    combine_subtree(&tensor, read_host, 0, tree->host_count, tree->levels);
    for (int64_t i = 0; i < count; i++) {
        double expected = tree->levels[i % PATTERN_PERIOD];
        double got = element_load(test->type, (const char *)buffer + i * test->type->bytes);

        /* One rounding to the type is allowed. The negation makes a NaN count as wrong. */
        if (!(fabs(got - expected) <= fabs(expected) / limit + DOT_PRODUCT_TOLERANCE * limit))
            wrong++;
    }
    return wrong;
}
