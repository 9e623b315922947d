/* What the MPI transport costs over calling MPI directly, for each collective, on float32. A size
 * is that of the larger buffer.
 *
 * Usage: through_mpi [BYTES...], under mpirun. benchmarks/mpi-overhead does that. */
#include <mpi.h>
#include <roundel/roundel.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "turns.h"

enum {
    DIRECT,
    ROUNDEL,
    VARIANTS
};

static const struct kind {
    const char *name;
    roundel_collective collective;
    bool in_place;
} kinds[] = {
    {"allreduce", ROUNDEL_ALLREDUCE, true}, {"allreduce, apart", ROUNDEL_ALLREDUCE, false},
    {"reduce", ROUNDEL_REDUCE, false},      {"reduce_scatter", ROUNDEL_REDUCE_SCATTER, false},
    {"broadcast", ROUNDEL_BROADCAST, true}, {"allgather", ROUNDEL_ALLGATHER, false},
    {"alltoall", ROUNDEL_ALLTOALL, false},
};

typedef struct benchmark {
    roundel_group *group;
    int rank;
    int size;
    const struct kind *kind;
    float *input;
    float *output;
    /* Each rank's part of the larger buffer, once for each rank. */
    int *parts;
} benchmark;

static double on_slowest_rank(double seconds)
{
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static _Noreturn void give_up(const char *reason)
{
    (void)fprintf(stderr, "%s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static void call_mpi(const benchmark *self, float *output)
{
    const void *input = self->kind->in_place ? MPI_IN_PLACE : self->input;
    int part = self->parts[0];
    int count = part * self->size;
    MPI_Comm all = MPI_COMM_WORLD;

    switch (self->kind->collective) {
    case ROUNDEL_ALLREDUCE:
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, all);
        break;
    case ROUNDEL_REDUCE:
        MPI_Reduce(input, output, count, MPI_FLOAT, MPI_SUM, 0, all);
        break;
    case ROUNDEL_REDUCE_SCATTER:
        MPI_Reduce_scatter(input, output, self->parts, MPI_FLOAT, MPI_SUM, all);
        break;
    case ROUNDEL_BROADCAST:
        MPI_Bcast(output, count, MPI_FLOAT, 0, all);
        break;
    case ROUNDEL_ALLGATHER:
        MPI_Allgather(input, part, MPI_FLOAT, output, part, MPI_FLOAT, all);
        break;
    default:
        MPI_Alltoall(input, part, MPI_FLOAT, output, part, MPI_FLOAT, all);
    }
}

static void call(const void *subject, int variant)
{
    const benchmark *self = subject;
    roundel_op op = {
        .struct_size = sizeof op,
        .collective = self->kind->collective,
        .name = "tensor",
        .input = self->input,
        .output = self->kind->in_place ? self->input : self->output,
        .count = (int64_t)self->parts[0] *
                 (self->kind->collective == ROUNDEL_ALLGATHER ? 1 : self->size),
        .dtype = ROUNDEL_FLOAT32,
    };

    if (variant == DIRECT)
        call_mpi(self, op.output);
    else if (roundel_execute(self->group, &op) != ROUNDEL_OK)
        give_up(roundel_last_error());
}

static void check(const benchmark *self, size_t count)
{
    const float *result = self->kind->in_place ? self->input : self->output;
    float *wanted = malloc(count * sizeof(float));

    if (wanted == NULL)
        give_up("out of memory");
    for (int variant = 0; variant < VARIANTS; variant++) {
        for (size_t i = 0; i < count; i++)
            self->input[i] = (float)((size_t)(self->rank + 1) * (i % 1021 + 1));
        memset(self->output, 0, count * sizeof(float));
        call(self, variant);
        if (variant == DIRECT)
            memcpy(wanted, result, count * sizeof(float));
    }
    for (size_t i = 0; i < count; i++) {
        if (result[i] != wanted[i])
            give_up("the two results differ");
    }
    free(wanted);
}

static void run_size(benchmark *self, long bytes)
{
    if (bytes < (long)sizeof(float) * self->size || bytes > 1L << 32)
        give_up("a size must be from 4 bytes for each rank to 4294967296");
    for (int rank = 0; rank < self->size; rank++)
        self->parts[rank] = (int)(bytes / (long)sizeof(float) / self->size);
    self->input = aligned_alloc(4096, ((size_t)bytes + 4095) / 4096 * 4096);
    self->output = aligned_alloc(4096, ((size_t)bytes + 4095) / 4096 * 4096);
    if (self->input == NULL || self->output == NULL)
        give_up("out of memory");
    check(self, (size_t)self->parts[0] * (size_t)self->size);

    /* Any other value would overflow after a hundred sums in place. */
    memset(self->input, 0, (size_t)bytes);

    times all = take_turns(&(workload){call, self, VARIANTS, on_slowest_rank});
    spread ratio = ratio_of(&all, ROUNDEL, DIRECT);
    if (self->rank == 0)
        printf("%-17s %10ld %11.1f %11.1f %6.2f  %.2f-%.2f\n", self->kind->name, bytes,
               median_microseconds(&all, ROUNDEL), median_microseconds(&all, DIRECT), ratio.median,
               ratio.lower_quartile, ratio.upper_quartile);
    (void)fflush(stdout);
    free(self->input);
    free(self->output);
}

int main(int argc, char **argv)
{
    static const long usual[] = {1 << 20, 16 << 20, 128 << 20};
    const char *options[] = {"ROUNDEL_TRANSPORT=mpi", NULL};
    benchmark self = {0};
    int level;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    self.parts = calloc((size_t)self.size, sizeof(int));
    if (self.parts == NULL)
        give_up("out of memory");
    if (roundel_init(&(roundel_config){sizeof(roundel_config), .options = options}, &self.group) !=
        ROUNDEL_OK)
        give_up(roundel_last_error());

    if (self.rank == 0)
        printf("%-17s %10s %11s %11s %6s  %s\n", "collective", "bytes", "Roundel us", "MPI us",
               "ratio", "quartiles");
    for (self.kind = kinds; self.kind < kinds + sizeof kinds / sizeof *kinds; self.kind++) {
        for (int i = 1; i < argc; i++)
            run_size(&self, strtol(argv[i], NULL, 10));
        for (size_t i = 0; argc == 1 && i < sizeof usual / sizeof *usual; i++)
            run_size(&self, usual[i]);
    }

    roundel_shutdown(self.group);
    free(self.parts);
    MPI_Finalize();
    return 0;
}
