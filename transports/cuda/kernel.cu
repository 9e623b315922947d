/* The one kernel. What it does is in moves.h. */
#include "moves.h"

/* A launch copies its arguments whole, so a short list gets a short table. */
template <int capacity> struct table {
    move moves[capacity];
};

template <int capacity>
static __global__ void __launch_bounds__(TILE_THREADS)
    move_tiles(const __grid_constant__ conversion how,
               const __grid_constant__ table<capacity> given, int count)
{
    run_moves(&how, given.moves, count, blockIdx.x, (int)threadIdx.x);
}

template <int capacity>
static cudaError_t launch(const conversion *how, const move *moves, int count, int64_t tiles,
                          cudaStream_t stream)
{
    table<capacity> given;
    void *arguments[] = {(void *)how, &given, &count};

    for (int i = 0; i < count; i++)
        given.moves[i] = moves[i];
    return cudaLaunchKernel((const void *)move_tiles<capacity>, dim3((unsigned)tiles),
                            dim3(TILE_THREADS), arguments, 0, stream);
}

cudaError_t launch_moves(const conversion *how, const move *moves, int count, int64_t tiles,
                         cudaStream_t stream)
{
    constexpr int few = 64;

    return (count <= few ? launch<few> : launch<MOST_MOVES>)(how, moves, count, tiles, stream);
}
