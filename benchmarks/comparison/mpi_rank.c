/* A variant is a value of the setting with which this MPI picks its all-reduce. 0 leaves it free.
 */
#include <err.h>
#include <mpi.h>

#include "rank.h"

#ifdef OPEN_MPI
#define SETTING "coll_tuned_allreduce_algorithm"
#else
#define SETTING "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
#endif

static MPI_T_cvar_handle setting;
static int size;

/* Open MPI reads the setting when it makes a communicator, and MPICH in every call. */
static MPI_Comm communicator_for(int variant)
{
    static MPI_Comm communicator;
    static int current = -1;

    if (variant != current) {
        if (current >= 0)
            MPI_Comm_free(&communicator);
        if (MPI_T_cvar_write(setting, &variant) != MPI_SUCCESS)
            errx(1, "cannot set " SETTING " to %d", variant);
        MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
        current = variant;
    }
    return communicator;
}

static void perform(const work *work, int variant)
{
    MPI_Comm all = communicator_for(variant);
    const tensor *only = work->tensors;
    int count = (int)only->count;
    int share = count / size;

    if (work->collective == ALLREDUCE)
        MPI_Allreduce(MPI_IN_PLACE, only->output, count, MPI_FLOAT, MPI_SUM, all);
    else if (work->collective == BROADCAST)
        MPI_Bcast(only->output, count, MPI_FLOAT, 0, all);
    else if (work->collective == ALLGATHER)
        MPI_Allgather(only->input, share, MPI_FLOAT, only->output, share, MPI_FLOAT, all);
    else if (work->collective == REDUCE_SCATTER)
        MPI_Reduce_scatter_block(only->input, only->output, share, MPI_FLOAT, MPI_SUM, all);
    else
        MPI_Alltoall(only->input, share, MPI_FLOAT, only->output, share, MPI_FLOAT, all);
}

int main(int argc, char **argv)
{
    int rank, level, index, count;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &level) != MPI_SUCCESS ||
        MPI_T_cvar_get_index(SETTING, &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &setting, &count) != MPI_SUCCESS)
        errx(1, "this MPI has no " SETTING);
    serve(rank, size, perform);
    MPI_T_cvar_handle_free(&setting);
    MPI_T_finalize();
    return MPI_Finalize();
}
