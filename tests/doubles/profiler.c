/* What NVTX loads in place of a profiler. It prints each range as it ends. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((visibility("default"))) int
InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

typedef union range {
    char *name;
    nvtxRangeId_t id;
} range;

static nvtxRangeId_t begin(const char *name)
{
    return (range){strdup(name)}.id; /* NOLINT(clang-analyzer-unix.Malloc): end() frees it. */
}

static void end(nvtxRangeId_t id)
{
    range ended = {.id = id};

    (void)fprintf(stderr, "range: %s\n", ended.name);
    free(ended.name);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable slots;
    unsigned count;

    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &slots, &count))
        return 0;
    *slots[NVTX_CBID_CORE_RangeStartA] = (NvtxFunctionPointer)begin;
    *slots[NVTX_CBID_CORE_RangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}
