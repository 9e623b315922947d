/* Runs the stages on a GPU. */
#include "stages.h"

static __global__ void run_stage(network *net, stage which, share own, int threads)
{
    int thread = (int)(blockIdx.x * blockDim.x + threadIdx.x);

    if (thread < threads)
        run_thread(net, which, own, thread);
}

cudaError_t launch_stage(network *net, stage which, share own, cudaStream_t stream)
{
    constexpr int block = 128;
    int threads = threads_for(which, own);
    void *arguments[] = {&net, &which, &own, &threads};

    /* A rank may have no samples, and CUDA refuses an empty grid. */
    if (threads == 0)
        return cudaSuccess;
    return cudaLaunchKernel((const void *)run_stage, dim3((threads + block - 1) / block),
                            dim3(block), arguments, 0, stream);
}
