#include "cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>

cuda_functions cuda;
static roundel_fault outcome;

roundel_status cuda_check(cuda_result code, const char *function, roundel_fault *fault)
{
    const char *meaning = NULL;

    if (code == DRIVER_SUCCESS)
        return ROUNDEL_OK;
    (void)cuda.cuGetErrorString(code, &meaning);
    return fail(fault,
                code == DRIVER_ERROR_OUT_OF_MEMORY ? ROUNDEL_ERROR_NO_MEMORY : ROUNDEL_ERROR_SYSTEM,
                "%s failed: %s", function, meaning != NULL ? meaning : "an unknown error");
}

static void load(void)
{
    static const struct {
        const char *symbol;
        void *slot;
    } functions[] = {
#define X(name, suffix, ...) {#name #suffix, &cuda.name},
        CUDA_FUNCTIONS(X)
#undef X
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

    if (library == NULL) {
        fault_set(&outcome, ROUNDEL_ERROR_SYSTEM,
                  "no usable GPU: there is no libcuda.so.1; install NVIDIA's driver, or give the "
                  "container its GPUs");
        return;
    }
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        if ((*(void **)functions[i].slot = dlsym(library, functions[i].symbol)) == NULL) {
            fault_set(&outcome, ROUNDEL_ERROR_SYSTEM,
                      "no usable GPU: the driver lacks %s; install one for CUDA 12 or later",
                      functions[i].symbol);
            return;
        }
    }
    if (CUDA(&outcome, cuInit, 0) != ROUNDEL_OK)
        fault_set(&outcome, ROUNDEL_ERROR_SYSTEM, "no usable GPU: %s", outcome.message);
}

roundel_status cuda_driver_load(roundel_fault *fault)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return outcome.status == ROUNDEL_OK ? ROUNDEL_OK : fault_copy(fault, &outcome);
}
