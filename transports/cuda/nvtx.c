/* NVTX is all in its headers, and does nothing unless a profiler has asked to be loaded. */
#include "nvtx.h"

#include <nvtx3/nvToolsExt.h>

uint64_t nvtx_begin_range(const char *name)
{
    return nvtxRangeStartA(name);
}

void nvtx_end_range(uint64_t range)
{
    nvtxRangeEnd(range);
}
