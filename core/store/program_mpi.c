#include "program_mpi.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "macros.h"

enum {
    /* An MPI comes as a few libraries, and the mpi module may have brought another. */
    MAX_LIBRARIES = 16
};

typedef struct libraries {
    const char *paths[MAX_LIBRARIES];
    int count;
} libraries;

static int add_if_mpi(struct dl_phdr_info *object, size_t bytes, void *user)
{
    libraries *found = user;

    (void)bytes;
    if (strstr(object->dlpi_name, "/libmpi") != NULL)
        found->paths[found->count++] = object->dlpi_name;
    return found->count == MAX_LIBRARIES;
}

/* Every MPI has both questions with this signature, and answers them at any time. */
static int answer_of(void *library, const char *question)
{
    void *symbol = dlsym(library, question);
    int (*ask)(int *);
    int answer = 0;

    memcpy((void *)&ask, (void *)&symbol, sizeof ask);
    if (ask != NULL)
        (void)ask(&answer);
    return answer;
}

static mpi_phase phase_in(void *library)
{
    if (answer_of(library, "MPI_Finalized"))
        return MPI_HAS_ENDED;
    return answer_of(library, "MPI_Initialized") ? MPI_IS_RUNNING : MPI_HAS_NOT_STARTED;
}

/* Python loads an extension's libraries outside the global scope, so each is asked by name. */
mpi_phase program_mpi_phase(void)
{
    mpi_phase furthest = phase_in(RTLD_DEFAULT);
    libraries found = {0};

    (void)dl_iterate_phdr(add_if_mpi, &found);
    for (int i = 0; i < found.count; i++) {
        void *library = dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD);

        if (library == NULL)
            continue;

        mpi_phase phase = phase_in(library);
        furthest = MAX(furthest, phase);
        (void)dlclose(library);
    }
    return furthest;
}
