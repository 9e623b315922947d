/* Replaces examples/cuda_trainer/kernels.cu, and runs the same stages a thread at a time. */
#include "double.h"
#include "stages.h"

typedef struct arguments {
    stage which;
    share own;
} arguments;

static void run_stage(void *net, const void *argument)
{
    const arguments *given = argument;

    for (int thread = threads_for(given->which, given->own); thread-- > 0;)
        run_thread(net, given->which, given->own, thread);
}

cudaError_t launch_stage(network *net, stage which, share own, cudaStream_t stream)
{
    double_launch(stream, run_stage, net, sizeof *net, &(arguments){which, own}, sizeof(arguments));
    return cudaSuccess;
}
