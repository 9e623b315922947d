/* What each thread of each kernel does. It is plain C, so that a CPU can check it too. */
#ifndef CUDA_TRAINER_STAGES_H
#define CUDA_TRAINER_STAGES_H

#include <math.h>
#include <stdint.h>

#include "network.h"

#ifdef __CUDACC__
#define ON_DEVICE static inline __device__
#else
#define ON_DEVICE static inline
#endif

#define LEARNING_RATE 0.15F

enum {
    HIDDEN_WEIGHTS = HIDDEN * (INPUTS + 1),
    ALL_WEIGHTS = HIDDEN_WEIGHTS + HIDDEN + 1
};

/* From -1 to 1. A sample depends only on its number, so any count of ranks sees the same data. */
ON_DEVICE float noise(uint32_t number)
{
    for (int round = 0; round < 3; round++)
        number = (number ^ number >> 15) * 0x9e3779b1U + 1;
    return (float)(number >> 8) / (1 << 23) - 1;
}

ON_DEVICE float dot(const float *left, const float *right, int count)
{
    float sum = 0;

    for (int i = 0; i < count; i++)
        sum += left[i] * right[i];
    return sum;
}

ON_DEVICE float *weight_at(weights *all, int index)
{
    return index < HIDDEN_WEIGHTS ? &all->hidden[index / (INPUTS + 1)][index % (INPUTS + 1)]
                                  : &all->output[index - HIDDEN_WEIGHTS];
}

ON_DEVICE void draw_input(network *net, share own, int row, int column)
{
    uint32_t sample = (uint32_t)own.step * BATCH + (uint32_t)(own.first + row);

    net->inputs[row][column] = column < INPUTS ? noise(sample * INPUTS + (uint32_t)column) : 1;
}

ON_DEVICE void forward_hidden(network *net, int row, int unit)
{
    net->activations[row][unit] =
        unit < HIDDEN ? tanhf(dot(net->values.hidden[unit], net->inputs[row], INPUTS + 1)) : 1;
}

ON_DEVICE void forward_output(network *net, int row)
{
    const float *input = net->inputs[row];
    float wanted = sinf(input[0] - input[1] + input[2] / 2) + input[3] / 2;

    net->errors[row] = dot(net->values.output, net->activations[row], HIDDEN + 1) - wanted;
}

ON_DEVICE void backward_output(network *net, int rows, int unit)
{
    float sum = 0;

    for (int row = 0; row < rows; row++)
        sum += net->errors[row] * net->activations[row][unit];
    net->gradient.output[unit] = sum / BATCH;
}

ON_DEVICE void backward_hidden(network *net, int rows, int unit, int column)
{
    float sum = 0;

    for (int row = 0; row < rows; row++) {
        float activation = net->activations[row][unit];

        sum += net->errors[row] * (1 - activation * activation) * net->inputs[row][column];
    }
    net->gradient.hidden[unit][column] = sum * net->values.output[unit] / BATCH;
}

static inline int threads_for(stage which, share own)
{
    switch (which) {
    case DRAW_INPUTS:
        return own.count * (INPUTS + 1);
    case FORWARD_HIDDEN:
        return own.count * (HIDDEN + 1);
    case FORWARD_OUTPUT:
        return own.count;
    case MEASURE_LOSS:
        return 1;
    case BACKWARD_OUTPUT:
        return HIDDEN + 1;
    case BACKWARD_HIDDEN:
        return HIDDEN_WEIGHTS;
    default:
        return ALL_WEIGHTS;
    }
}

ON_DEVICE void run_thread(network *net, stage which, share own, int thread)
{
    switch (which) {
    case INITIALIZE:
        *weight_at(&net->values, thread) = noise(~(uint32_t)thread) / 3;
        break;
    case DRAW_INPUTS:
        draw_input(net, own, thread / (INPUTS + 1), thread % (INPUTS + 1));
        break;
    case FORWARD_HIDDEN:
        forward_hidden(net, thread / (HIDDEN + 1), thread % (HIDDEN + 1));
        break;
    case FORWARD_OUTPUT:
        forward_output(net, thread);
        break;
    case MEASURE_LOSS:
        net->loss = dot(net->errors, net->errors, own.count) / (2 * BATCH);
        break;
    case BACKWARD_OUTPUT:
        backward_output(net, own.count, thread);
        break;
    case BACKWARD_HIDDEN:
        backward_hidden(net, own.count, thread / (INPUTS + 1), thread % (INPUTS + 1));
        break;
    case UPDATE:
        *weight_at(&net->values, thread) -= LEARNING_RATE * *weight_at(&net->gradient, thread);
        break;
    }
}

#endif
