#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

#define LIBRARY "libnccl.so.2"

/* The wheel has this module in roundel/lib/roundel/, below Python's folder of packages. Cutting
 * names off the module's path would not lead there, since that path may have ".." in it. */
#define PACKAGES_FROM_MODULES "../../.."

nccl_functions nccl;
static roundel_fault outcome;

/* PyTorch and TensorFlow install NCCL as a Python package, where the loader does not look. */
static void *open_python_package(void)
{
    char path[PATH_MAX];
    char plain[PATH_MAX];
    text out = TEXT_IN(path);
    Dl_info own;

    if (dladdr(&nccl, &own) == 0)
        return NULL;

    const char *end = strrchr(own.dli_fname, '/');
    if (end == NULL)
        return NULL;
    text_add(&out, "%.*s/" PACKAGES_FROM_MODULES "/nvidia/nccl/lib/" LIBRARY,
             (int)(end - own.dli_fname), own.dli_fname);
    return realpath(path, plain) != NULL ? dlopen(plain, RTLD_NOW | RTLD_LOCAL) : NULL;
}

/* The framework's comes before the system's, which the framework would otherwise be given when it
 * later asks for a library of that name. */
static void *open_library(void)
{
    void *program = dlopen(NULL, RTLD_NOW);

    if (dlsym(program, "ncclGetVersion") != NULL)
        return program;

    void *found = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (found == NULL)
        found = open_python_package();
    return found != NULL ? found : dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
}

/* Returns the first function that it lacks, or NULL. */
static const char *find_functions(void *library)
{
    static const struct {
        const char *symbol;
        void *slot;
    } functions[] = {
#define X(result, name, ...) {#name, &nccl.name},
        NCCL_FUNCTIONS(X)
#undef X
    };
    const char *missing = NULL;

    for (size_t i = sizeof functions / sizeof *functions; i-- > 0;) {
        if ((*(void **)functions[i].slot = dlsym(library, functions[i].symbol)) == NULL)
            missing = functions[i].symbol;
    }
    return missing;
}

static void refuse(const char *trouble)
{
    int version = 0;

    (void)cuda.cuDriverGetVersion(&version);
    fault_set(&outcome, ROUNDEL_ERROR_INVALID,
              "%s; run `pip install --upgrade nvidia-nccl-cu%d`, or install the system's libnccl2",
              trouble, version < 13000 ? 12 : 13);
}

static void load(void)
{
    void *library = open_library();
    Dl_info place = {.dli_fname = LIBRARY};
    roundel_fault trouble;
    int version = 0;

    if (library == NULL) {
        refuse("there is no " LIBRARY);
        return;
    }

    const char *missing = find_functions(library);
    if (nccl.ncclGetVersion != NULL) {
        (void)nccl.ncclGetVersion(&version);
        (void)dladdr(*(void **)&nccl.ncclGetVersion, &place);
    }
    if (missing != NULL || version < OLDEST_NCCL) {
        fault_set(&trouble, ROUNDEL_ERROR_INVALID, "%s is not NCCL 2.14 or later",
                  quote(place.dli_fname).string);
        refuse(trouble.message);
        return;
    }
    fault_set(&outcome, ROUNDEL_OK, "NCCL %d.%d.%d from %s", version / 10000, version / 100 % 100,
              version % 100, quote(place.dli_fname).string);
}

roundel_status nccl_library_load(roundel_fault *fault)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return fault_copy(fault, &outcome);
}
