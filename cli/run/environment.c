#include "environment.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"

/* What finds the program, and what steers the libraries that it trains with. */
static const char *const usual[] = {
    "PATH",        "LD_LIBRARY_PATH", "LANG",      "LC_*",      "PYTHON*",
    "VIRTUAL_ENV", "CONDA_PREFIX",    "ROUNDEL_*", "HOROVOD_*", "GLOO_*",
    "NCCL_*",      "CUDA_*",          "OMP_*",     "MKL_*",     "OPENBLAS_*",
    "TF_*",        "XLA_*",           "KERAS_*",   "TORCH_*",   "PYTORCH_*",
};

/* These describe a host or a login, so they go only when they are asked for by name. */
static const char *const personal[] = {
    "HOME", "HOSTNAME", "USER", "LOGNAME", "SHELL", "DISPLAY", "SSH_*", "XDG_*", "TMPDIR", "PWD",
};

/* MKL and OpenBLAS follow the first, and so does PyTorch. */
static const char *const thread_counts[] = {"OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"};

bool export_number(const char *name, int value)
{
    char digits[16];

    snprintf(digits, sizeof digits, "%d", value);
    return setenv(name, digits, 1) == 0;
}

bool export_seat(const seat *seat)
{
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"RANK", seat->rank},
        {"WORLD_SIZE", seat->size},
        {"LOCAL_RANK", seat->local_rank},
        {"LOCAL_WORLD_SIZE", seat->local_size},
        {"HOROVOD_RANK", seat->rank},
        {"HOROVOD_SIZE", seat->size},
        {"HOROVOD_LOCAL_RANK", seat->local_rank},
        {"HOROVOD_LOCAL_SIZE", seat->local_size},
        {"HOROVOD_CROSS_RANK", seat->cross_rank},
        {"HOROVOD_CROSS_SIZE", seat->cross_size},
    };

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!export_number(numbers[i].name, numbers[i].value))
            return false;
    /* Under torchrun, this would say that the port is its agent's. */
    return unsetenv("TORCHELASTIC_USE_AGENT_STORE") == 0;
}

bool export_thread_count(int threads)
{
    for (size_t i = 0; threads > 0 && i < COUNT_OF(thread_counts); i++)
        if (!getenv(thread_counts[i]) && !export_number(thread_counts[i], threads))
            return false;
    return true;
}

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

bool is_forwarded(const char *assignment, const job_plan *plan)
{
    const char *const *chosen = (const char *const *)plan->exports.items;
    char name[256];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "="), assignment);
    for (size_t i = 0; i < plan->exports.count; i++)
        if (strcmp(chosen[i], name) == 0)
            return true;
    return matches_any(name, usual, COUNT_OF(usual)) ||
           (matches_any(name, chosen, plan->exports.count) &&
            !matches_any(name, personal, COUNT_OF(personal)));
}
