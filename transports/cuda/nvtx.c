/* NVTX is all in its headers, and does nothing unless a profiler has asked to be loaded. A build
 * without those headers has no ranges. */
#include "nvtx.h"

#ifdef HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangeStartA(name) ((void)(name), 0)
#define nvtxRangeEnd(range) ((void)(range))
#endif

uint64_t nvtx_begin_range(const char *name)
{
    return nvtxRangeStartA(name);
}

void nvtx_end_range(uint64_t range)
{
    nvtxRangeEnd(range);
}
