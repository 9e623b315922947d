#include "gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "text.h"
#include "values.h"

#define MODULE "bench_cuda.so"

static bool holds_module(const char *base, const char *folder, char path[PATH_MAX])
{
    text out = text_in(path, PATH_MAX);

    text_add(&out, "%s%s/" MODULE, base, folder);
    return access(path, F_OK) == 0;
}

/* It lies among the library's modules, and is looked for as they are. */
static roundel_status find_module(char path[PATH_MAX], roundel_fault *fault)
{
    option_value chosen;
    char own[PATH_MAX];

    if (value_of_option("ROUNDEL_MODULES", &chosen, fault) != ROUNDEL_OK)
        return fault->status;
    if (chosen.string[0] != '\0') {
        if (holds_module(chosen.string, "", path))
            return ROUNDEL_OK;
        return fail(fault, ROUNDEL_ERROR_INVALID, "there is no %s (ROUNDEL_MODULES)",
                    quote(path).string);
    }
    if (uv_exepath(own, &(size_t){sizeof own}) == 0) {
        *strrchr(own, '/') = '\0';
        if (holds_module(own, "/roundel", path) || holds_module(own, "/../lib/roundel", path) ||
            holds_module(own, "/../lib64/roundel", path))
            return ROUNDEL_OK;
    }
    if (holds_module("", INSTALLED_MODULES, path))
        return ROUNDEL_OK;
    return fail(fault, ROUNDEL_ERROR_INVALID,
                "there is no " MODULE "; install CUDA and build Roundel again, or set "
                "ROUNDEL_MODULES");
}

/* It is never unloaded, since CUDA leaves threads and exit handlers. */
static roundel_status load_module(gpu *out, roundel_fault *fault)
{
    char path[PATH_MAX];

    if (find_module(path, fault) != ROUNDEL_OK)
        return fault->status;

    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!module)
        return fail(fault, ROUNDEL_ERROR_INVALID, "cannot load %s", quote(dlerror()).string);
    out->calls = dlsym(module, "roundel_gpu_calls");
    if (!out->calls || out->calls->struct_size != sizeof *out->calls)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s was not built with this program",
                    quote(path).string);
    return ROUNDEL_OK;
}

roundel_status gpu_open(gpu *out, int local_rank, roundel_fault *fault)
{
    if (load_module(out, fault) != ROUNDEL_OK)
        return fail(fault, fault->status, "--device cuda: %s", fault->message);

    const char *error = out->calls->choose_name(local_rank, &out->ordinal, &out->name);
    if (error)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "--device cuda: no usable GPU: %s", error);
    return ROUNDEL_OK;
}

roundel_status gpu_allocate(const gpu *self, size_t bytes, char **out, roundel_fault *fault)
{
    void *memory = NULL;
    const char *error = self->calls->allocate(&memory, bytes);

    if (error)
        return fail(fault, ROUNDEL_ERROR_NO_MEMORY, "cannot allocate %zu bytes on device %d: %s",
                    bytes, self->ordinal, error);
    *out = memory;
    return ROUNDEL_OK;
}

void gpu_release(const gpu *self, void *memory)
{
    self->calls->release(memory);
}

roundel_status gpu_copy(const gpu *self, void *to, const void *from, size_t bytes,
                        roundel_fault *fault)
{
    const char *error = self->calls->copy(to, from, bytes);

    if (error)
        return fail(fault, ROUNDEL_ERROR_SYSTEM, "cannot copy to or from device %d: %s",
                    self->ordinal, error);
    return ROUNDEL_OK;
}
