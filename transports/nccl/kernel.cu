/* The one kernel. What it does is in moves.h. It is compiled to PTX, which the driver compiles for
 * whatever device there is. */
#include "moves.h"

#ifdef __NVCC__
#define BLOCK_INDEX blockIdx.x
#define THREAD_INDEX threadIdx.x
#else
/* Clang needs no CUDA toolkit for this, but then it lacks the toolkit's names. */
#define BLOCK_INDEX __nvvm_read_ptx_sreg_ctaid_x()
#define THREAD_INDEX __nvvm_read_ptx_sreg_tid_x()
#endif

extern "C" __attribute__((global, launch_bounds(TILE_THREADS))) void
move_tiles(const move_table table)
{
    run_moves(&table, (int)BLOCK_INDEX, (int)THREAD_INDEX);
}
