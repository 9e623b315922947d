#include "environment.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "aliases.h"
#include "macros.h"
#include "nccl_interface.h"
#include "values.h"

/* These find the program, and configure the libraries that it trains with. */
static const char *const always_forwarded[] = {
    "PATH",        "LD_LIBRARY_PATH", "LANG",      "LC_*",      "PYTHON*",
    "VIRTUAL_ENV", "CONDA_PREFIX",    "ROUNDEL_*", "HOROVOD_*", "GLOO_*",
    "NCCL_*",      "CUDA_*",          "OMP_*",     "MKL_*",     "OPENBLAS_*",
    "TF_*",        "XLA_*",           "KERAS_*",   "TORCH_*",   "PYTORCH_*",
};

/* These describe a host or a login, so they go only when they are asked for by name. */
static const char *const host_specific[] = {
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

bool export_placement(const placement *placement)
{
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"RANK", placement->rank},
        {"WORLD_SIZE", placement->size},
        {"LOCAL_RANK", placement->local_rank},
        {"LOCAL_WORLD_SIZE", placement->local_size},
        {"HOROVOD_RANK", placement->rank},
        {"HOROVOD_SIZE", placement->size},
        {"HOROVOD_LOCAL_RANK", placement->local_rank},
        {"HOROVOD_LOCAL_SIZE", placement->local_size},
        {"HOROVOD_CROSS_RANK", placement->cross_rank},
        {"HOROVOD_CROSS_SIZE", placement->cross_size},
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

/* A rank that needs the interface says so if the host lacks it. */
bool export_nccl_interface(bool *is_exported)
{
    bool is_ours = strcmp(setting_for("ROUNDEL_IFACE").variable, "ROUNDEL_IFACE") == 0;
    option_value wanted;
    nccl_interface chosen;
    roundel_fault ignored;

    *is_exported = is_ours && value_of_option("ROUNDEL_IFACE", &wanted, &ignored) == ROUNDEL_OK &&
                   wanted.string[0] != '\0' && !nccl_interface_is_given() &&
                   nccl_interface_for(wanted.string, &chosen, &ignored) == ROUNDEL_OK;
    return !*is_exported || setenv(NCCL_INTERFACE_VARIABLE, chosen.string, 1) == 0;
}

void withdraw_nccl_interface(void)
{
    (void)unsetenv(NCCL_INTERFACE_VARIABLE);
}

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

bool is_forwarded(const char *assignment, const job_spec *spec)
{
    const char *const *chosen = (const char *const *)spec->exports.items;
    char name[256];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "="), assignment);
    for (size_t i = 0; i < spec->exports.count; i++)
        if (strcmp(chosen[i], name) == 0)
            return true;
    return matches_any(name, always_forwarded, COUNT_OF(always_forwarded)) ||
           (matches_any(name, chosen, spec->exports.count) &&
            !matches_any(name, host_specific, COUNT_OF(host_specific)));
}
