/* A variant is a value of the setting with which this MPI picks its all-reduce. 0 leaves it free.
 */
#include <err.h>
#include <mpi.h>

#include "rank.h"

#ifdef I_MPI_VERSION
/* Intel MPI takes its algorithm from the environment, so each is a job with no variants. */
static MPI_Comm communicator_for(int variant)
{
    if (variant != 0)
        errx(1, "Intel MPI has no variant %d; set I_MPI_ADJUST_ALLREDUCE", variant);
    return MPI_COMM_WORLD;
}
#else
#ifdef OPEN_MPI
#define SETTING "coll_tuned_allreduce_algorithm"
#else
#define SETTING "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"
#endif

static void write_setting(int value)
{
    MPI_T_cvar_handle setting;
    int index, count;

    if (MPI_T_cvar_get_index(SETTING, &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &setting, &count) != MPI_SUCCESS)
        errx(1, "this MPI has no " SETTING);
    if (MPI_T_cvar_write(setting, &value) != MPI_SUCCESS)
        errx(1, "cannot set " SETTING " to %d", value);
    MPI_T_cvar_handle_free(&setting);
}

/* Open MPI reads the setting when it makes a communicator, and MPICH in every call. */
static MPI_Comm communicator_for(int variant)
{
    static MPI_Comm communicator;
    static int current = -1;

    if (variant != current) {
        if (current >= 0)
            MPI_Comm_free(&communicator);
        write_setting(variant);
        MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
        current = variant;
    }
    return communicator;
}
#endif

static int size;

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
    int rank, level;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &level) != MPI_SUCCESS)
        errx(1, "cannot start this MPI's tool interface");
    serve(rank, size, perform);
    MPI_T_finalize();
    return MPI_Finalize();
}
