/* A network with one hidden layer, which learns a smooth function of its inputs. All of its state
 * is one struct in device memory, and a training step is a series of kernels on it. */
#ifndef CUDA_TRAINER_NETWORK_H
#define CUDA_TRAINER_NETWORK_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    INPUTS = 8,
    HIDDEN = 32,
    /* The samples of a step, on all ranks together. */
    BATCH = 128
};

/* Each layer's last weight is its bias. */
typedef struct weights {
    float hidden[HIDDEN][INPUTS + 1];
    float output[HIDDEN + 1];
} weights;

typedef struct network {
    weights values;
    /* These two are this rank's share of a mean over the batch, until they are summed. */
    weights gradient;
    float loss;

    float inputs[BATCH][INPUTS + 1];
    float activations[BATCH][HIDDEN + 1];
    float errors[BATCH];
} network;

/* This rank's part of a step's batch. */
typedef struct share {
    int step;
    int first;
    int count;
} share;

typedef enum stage {
    INITIALIZE,
    DRAW_INPUTS,
    FORWARD_HIDDEN,
    FORWARD_OUTPUT,
    MEASURE_LOSS,
    BACKWARD_OUTPUT,
    BACKWARD_HIDDEN,
    UPDATE
} stage;

/* Puts one kernel on the stream. */
cudaError_t launch_stage(network *net, stage which, share own, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
