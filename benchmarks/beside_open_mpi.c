/* Times an in-place float32 sum in Roundel and in Open MPI, in the same processes and in turns, so
 * that both meet the same noise. Open MPI runs each of its algorithms, and its best one counts.
 *
 * Usage: beside_open_mpi [BYTES...], under mpirun. benchmarks/open-mpi does that. */
#include <mpi.h>
#include <roundel/roundel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "turns.h"

enum {
    /* Values of coll_tuned_allreduce_algorithm. 0 is Open MPI's own choice. */
    MPI_ALGORITHMS = 7,
    ROUNDEL = MPI_ALGORITHMS,
    CONTENDERS
};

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

static void reduce(const void *subject, int contender)
{
    const contest *self = subject;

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

static void print_row(long bytes, const times *all)
{
    int best = 0;

    for (int contender = 0; contender < MPI_ALGORITHMS; contender++) {
        if (median_microseconds(all, contender) < median_microseconds(all, best))
            best = contender;
    }

    spread ratio = ratio_of(all, best, ROUNDEL);
    printf("%10ld %11.2f %11.2f %11.2f  %-14s %6.2f  %.2f-%.2f\n", bytes,
           median_microseconds(all, ROUNDEL), median_microseconds(all, 0),
           median_microseconds(all, best), algorithm_names[best], ratio.median,
           ratio.lower_quartile, ratio.upper_quartile);
    (void)fflush(stdout);
}

static void run_size(contest *self, long bytes)
{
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

    times all = take_turns(reduce, self, CONTENDERS);
    if (self->rank == 0)
        print_row(bytes, &all);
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
