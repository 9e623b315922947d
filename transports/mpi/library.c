#include "library.h"

#include <ctype.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "macros.h"
#include "thread.h"

#ifdef OPEN_MPI
static const bool built_for_open_mpi = true;
#else
static const bool built_for_open_mpi = false;
#endif

/* How each MPI names itself. Those that derive from neither cannot be told from the right one. */
static const struct {
    const char *name;
    bool is_open_mpi;
} vendors[] = {
    {"Open MPI", true}, {"FUJITSU MPI", true},   {"MPICH", false},
    {"MVAPICH", false}, {"Intel(R) MPI", false}, {"HPE HMPT", false},
};

/* The thread that starts MPI has to end it, and the caller of roundel_init() may be gone by then.
 * So this one does both, and sleeps in between. */
static struct {
    pthread_t thread;
    sem_t has_started;
    sem_t may_end;
    int start_code;
} main_thread;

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

static bool is_of_other_kind(const char *version)
{
    for (size_t i = 0; i < COUNT_OF(vendors); i++) {
        if (strstr(version, vendors[i].name) != NULL)
            return vendors[i].is_open_mpi != built_for_open_mpi;
    }
    return false;
}

/* Keeps the name and the number, without the padding that makes a table of what follows. */
static void shorten(char *version)
{
    char *end = version;

    version[strcspn(version, ",\n")] = '\0';
    for (const char *at = version; *at != '\0'; at++) {
        if (!isblank((unsigned char)*at))
            *end++ = *at;
        else if (!isblank((unsigned char)at[1]) && at[1] != ':')
            *end++ = ' ';
    }
    *end = '\0';
}

roundel_status library_probe(roundel_fault *fault)
{
    /* MPICH's limit, which is far above Open MPI's. It may be either that answers. */
    char version[8192 + MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    MPI_Get_library_version(version, &length);
    shorten(version);
    if (is_of_other_kind(version))
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the program uses %s, but the mpi module was built for another MPI; build "
                    "Roundel with this one",
                    version);
    fault_set(fault, ROUNDEL_OK, "%s", version);
    return ROUNDEL_OK;
}

static void *start_and_end(void *unused)
{
    int level;

    pthread_setname_np(pthread_self(), "roundel mpi");
    main_thread.start_code = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    sem_post(&main_thread.has_started);
    if (main_thread.start_code == MPI_SUCCESS) {
        (void)TEMP_FAILURE_RETRY(sem_wait(&main_thread.may_end));
        MPI_Finalize();
    }
    return unused;
}

/* It waits for the other ranks. With a group still open, they may be waiting for this one, and it
 * is better that the launcher ends the job. A forked child has no part in MPI. */
static void finalize(void)
{
    if (getpid() != starter || users != 0 || library_has_ended())
        return;
    sem_post(&main_thread.may_end);
    pthread_join(main_thread.thread, NULL);
}

static roundel_status start_main_thread(roundel_fault *fault)
{
    sem_init(&main_thread.has_started, 0, 0);
    sem_init(&main_thread.may_end, 0, 0);
    if (!thread_start(&main_thread.thread, start_and_end, NULL))
        return fail_errno(fault, "cannot start a thread for MPI");
    (void)TEMP_FAILURE_RETRY(sem_wait(&main_thread.has_started));
    if (main_thread.start_code != MPI_SUCCESS)
        pthread_join(main_thread.thread, NULL);
    return library_check(main_thread.start_code, "MPI_Init_thread", fault);
}

static bool has(const char *variable)
{
    return getenv(variable) != NULL;
}

/* Under another launcher, each rank would start a job of its own, or abort. */
static bool has_own_launcher(void)
{
    if (!built_for_open_mpi)
        return has("PMIX_RANK") || has("PMI_FD") || has("PMI_PORT") || has("SLURM_STEP_ID") ||
               has("PALS_RANKID") || has("ALPS_APP_PE");
    if (has("OMPI_COMM_WORLD_SIZE"))
        return true;
    /* Hydra starts its proxies with srun, and they pass on Slurm's variables. */
    return !has("MPI_LOCALNRANKS") && (has("PMIX_RANK") || (has("PMI_FD") && has("SLURM_STEP_ID")));
}

static roundel_status start(int launched, roundel_fault *fault)
{
    int started;

    if (library_has_ended())
        return fail(fault, ROUNDEL_ERROR_INVALID, "the program has called MPI_Finalize");
    MPI_Initialized(&started);
    if (started)
        return ROUNDEL_OK;
    /* With PMI_ID, only the launcher's server knows the size. */
    if ((launched > 1 || (launched == 0 && has("PMI_ID"))) && !has_own_launcher())
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the mpi module was built for %s, and the job was not started by its mpirun",
                    built_for_open_mpi ? "Open MPI" : "MPICH or its kin");
    if (start_main_thread(fault) != ROUNDEL_OK)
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
