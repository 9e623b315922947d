/* NVTX is all in its headers, and does nothing unless a profiler has asked to be loaded. */
#include <nvtx3/nvToolsExt.h>

#include "link.h"

uint64_t cuda_begin_range(const char *name)
{
    return nvtxRangeStartA(name);
}

void cuda_end_range(uint64_t range)
{
    nvtxRangeEnd(range);
}
