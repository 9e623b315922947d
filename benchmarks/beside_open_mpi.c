/* Times an in-place float32 sum in Roundel and in Open MPI, in the same processes and in turns, so
 * that both meet the same noise. Open MPI runs each of its algorithms, and its best one counts.
 *
 * Usage: beside_open_mpi [BYTES...], under mpirun. benchmarks/open-mpi does that. */
#include <mpi.h>
#include <roundel/roundel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUNDS = 15,
    /* Values of coll_tuned_allreduce_algorithm. 0 is Open MPI's own choice. */
    MPI_ALGORITHMS = 7,
    ROUNDEL = MPI_ALGORITHMS,
    CONTENDERS
};

/* Long enough to dwarf the clock and the barrier, and short enough for turns to be close. */
static const double turn_seconds = 0.01;

static const char *const algorithm_names[MPI_ALGORITHMS] = {
    "default", "linear", "reduce+bcast", "doubling", "ring", "segmented ring", "rabenseifner"};

typedef struct contest {
    roundel_group *group;
    MPI_Comm communicators[MPI_ALGORITHMS];
    int rank;
    int size;
    float *data;
    int count;
} contest;

_Noreturn static void give_up(const char *reason)
{
    (void)fprintf(stderr, "beside_open_mpi: %s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

/* A communicator keeps the algorithm that was set when it was made. */
static void make_communicators(contest *self)
{
    MPI_T_cvar_handle setting;
    int level;
    int index;
    int count;

    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &level) != MPI_SUCCESS ||
        MPI_T_cvar_get_index("coll_tuned_allreduce_algorithm", &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &setting, &count) != MPI_SUCCESS)
        give_up("this MPI has no coll_tuned_allreduce_algorithm");
    for (int algorithm = 0; algorithm < MPI_ALGORITHMS; algorithm++) {
        if (MPI_T_cvar_write(setting, &algorithm) != MPI_SUCCESS)
            give_up("cannot set Open MPI's algorithm");
        MPI_Comm_dup(MPI_COMM_WORLD, &self->communicators[algorithm]);
    }
    MPI_T_cvar_handle_free(&setting);
    MPI_T_finalize();
}

static void reduce(const contest *self, int contender)
{
    if (contender != ROUNDEL)
        MPI_Allreduce(MPI_IN_PLACE, self->data, self->count, MPI_FLOAT, MPI_SUM,
                      self->communicators[contender]);
    else if (roundel_allreduce(self->group, "tensor", self->data, self->data, self->count,
                               ROUNDEL_FLOAT32, ROUNDEL_SUM) != ROUNDEL_OK)
        give_up(roundel_last_error());
}

static void check(const contest *self, int contender)
{
    int rank_total = self->size * (self->size + 1) / 2;

    for (int i = 0; i < self->count; i++)
        self->data[i] = (float)((self->rank + 1) * (i % 1021 + 1));
    reduce(self, contender);
    for (int i = 0; i < self->count; i++) {
        if (self->data[i] != (float)(rank_total * (i % 1021 + 1)))
            give_up(contender == ROUNDEL ? "Roundel's sum is wrong" : "Open MPI's sum is wrong");
    }
}

/* Seconds a call, on the slowest rank. */
static double time_turn(const contest *self, int contender, int calls)
{
    reduce(self, contender);

    double began = MPI_Wtime();
    for (int i = 0; i < calls; i++)
        reduce(self, contender);

    double each = (MPI_Wtime() - began) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return each;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

static void print_row(long bytes, double times[CONTENDERS][ROUNDS])
{
    double ratios[ROUNDS];
    double medians[CONTENDERS];
    int best = 0;

    for (int contender = 0; contender < CONTENDERS; contender++) {
        double sorted[ROUNDS];

        memcpy(sorted, times[contender], sizeof sorted);
        qsort(sorted, ROUNDS, sizeof *sorted, compare_doubles);
        medians[contender] = sorted[ROUNDS / 2] * 1e6;
        if (contender != ROUNDEL && medians[contender] < medians[best])
            best = contender;
    }
    for (int round = 0; round < ROUNDS; round++)
        ratios[round] = times[best][round] / times[ROUNDEL][round];
    qsort(ratios, ROUNDS, sizeof *ratios, compare_doubles);
    printf("%10ld %11.2f %11.2f %11.2f  %-14s %6.2f  %.2f-%.2f\n", bytes, medians[ROUNDEL],
           medians[0], medians[best], algorithm_names[best], ratios[ROUNDS / 2], ratios[ROUNDS / 4],
           ratios[ROUNDS - 1 - ROUNDS / 4]);
    (void)fflush(stdout);
}

static void run_size(contest *self, long bytes)
{
    double times[CONTENDERS][ROUNDS];
    int calls[CONTENDERS];

    if (bytes < (long)sizeof(float) || bytes > 1L << 32)
        give_up("a size must be from 4 to 4294967296 bytes");
    self->count = (int)(bytes / (long)sizeof(float));
    self->data = aligned_alloc(4096, ((size_t)bytes + 4095) / 4096 * 4096);
    if (self->data == NULL)
        give_up("out of memory");
    for (int contender = 0; contender < CONTENDERS; contender++)
        check(self, contender);

    /* Any other value would overflow after a hundred sums in place. */
    memset(self->data, 0, (size_t)bytes);
    for (int contender = 0; contender < CONTENDERS; contender++)
        calls[contender] = (int)(turn_seconds / time_turn(self, contender, 3)) + 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (int contender = 0; contender < CONTENDERS; contender++)
            times[contender][round] = time_turn(self, contender, calls[contender]);
    }
    if (self->rank == 0)
        print_row(bytes, times);
    free(self->data);
}

int main(int argc, char **argv)
{
    static const long usual[] = {8, 4 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20, 128 << 20};
    contest self = {0};

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    make_communicators(&self);
    if (roundel_init(NULL, &self.group) != ROUNDEL_OK)
        give_up(roundel_last_error());

    if (self.rank == 0)
        printf("%10s %11s %11s %11s  %-14s %6s  %s\n", "bytes", "Roundel us", "MPI us",
               "best MPI us", "best algorithm", "ratio", "quartiles");
    for (int i = 1; i < argc; i++)
        run_size(&self, strtol(argv[i], NULL, 10));
    for (size_t i = 0; argc == 1 && i < sizeof usual / sizeof *usual; i++)
        run_size(&self, usual[i]);

    roundel_shutdown(self.group);
    for (int algorithm = 0; algorithm < MPI_ALGORITHMS; algorithm++)
        MPI_Comm_free(&self.communicators[algorithm]);
    MPI_Finalize();
    return 0;
}
