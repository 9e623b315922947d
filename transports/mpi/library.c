#include "library.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef OPEN_MPI
static const bool built_for_open_mpi = true;
#else
static const bool built_for_open_mpi = false;
#endif

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static pid_t starter;
static atomic_int users;

roundel_status library_check(int code, const char *function, roundel_fault *fault)
{
    char meaning[MPI_MAX_ERROR_STRING] = "";
    int length;

    if (code == MPI_SUCCESS)
        return ROUNDEL_OK;
    MPI_Error_string(code, meaning, &length);
    return fail(fault, ROUNDEL_ERROR_SYSTEM, "%s failed: %.*s", function,
                (int)strcspn(meaning, "\n"), meaning);
}

roundel_status library_probe(roundel_fault *fault)
{
    /* MPICH's limit, which is far above Open MPI's. It may be either that answers. */
    char version[8192 + MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';
    for (char *tab; (tab = strchr(version, '\t')) != NULL;)
        *tab = ' ';
    if (strstr(version, built_for_open_mpi ? "MPICH" : "Open MPI") != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the program uses %s, but the mpi module was built for another MPI; build "
                    "Roundel with this one",
                    version);
    fault_set(fault, ROUNDEL_OK, "%s", version);
    return ROUNDEL_OK;
}

/* It waits for the other ranks. With a group still open, they may be waiting for this one, and it
 * is better that the launcher ends the job. A forked child has no part in MPI. */
static void finalize(void)
{
    if (getpid() == starter && users == 0 && !library_has_ended())
        MPI_Finalize();
}

/* Under another launcher, each rank would start a job of its own, or abort. */
static bool has_own_launcher(void)
{
    if (getenv("PMIX_RANK") != NULL)
        return true;
    if (built_for_open_mpi)
        return getenv("OMPI_COMM_WORLD_SIZE") != NULL ||
               (getenv("PMI_FD") != NULL && getenv("SLURM_STEP_ID") != NULL);
    return getenv("PMI_FD") != NULL || getenv("PMI_PORT") != NULL ||
           getenv("SLURM_STEP_ID") != NULL;
}

static roundel_status start(int launched, roundel_fault *fault)
{
    int started;
    int level;

    if (library_has_ended())
        return fail(fault, ROUNDEL_ERROR_INVALID, "the program has called MPI_Finalize");
    MPI_Initialized(&started);
    if (started)
        return ROUNDEL_OK;
    if (launched > 1 && !has_own_launcher())
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the mpi module was built for %s, and the job was not started by its mpirun",
                    built_for_open_mpi ? "Open MPI" : "MPICH or its kin");
    if (CHECKED(fault, MPI_Init_thread, NULL, NULL, MPI_THREAD_MULTIPLE, &level) != ROUNDEL_OK)
        return fault->status;
    starter = getpid();
    return atexit(finalize) == 0 ? ROUNDEL_OK : fail_no_memory(fault);
}

roundel_status library_enter(int launched, roundel_fault *fault)
{
    pthread_mutex_lock(&starting);
    roundel_status status = start(launched, fault);
    pthread_mutex_unlock(&starting);

    users += status == ROUNDEL_OK;
    return status;
}

void library_leave(void)
{
    users--;
}

bool library_has_ended(void)
{
    int ended;

    MPI_Finalized(&ended);
    return ended;
}
