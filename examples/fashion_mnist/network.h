/* A multilayer perceptron with ReLU units, a softmax loss and momentum. It knows no ranks. */
#ifndef NETWORK_H
#define NETWORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "dataset.h"

enum {
    LAYERS = 3
};

typedef struct layer {
    const char *name;
    size_t inputs;
    size_t outputs;
    /* Weights as [inputs][outputs], then one more row of biases, so that a layer is one tensor.
     * The gradient and the velocity have the same layout. */
    size_t count;
    float *parameters;
    float *gradient;
    float *velocity;
    /* A row for each image of the batch: the outputs, and the loss's derivative by their sums. */
    float *values;
    float *errors;
} layer;

typedef struct network {
    layer layers[LAYERS];
    size_t rows;   /* Images in the batch that last went forward. */
    float *pixels; /* [rows][IMAGE_PIXELS] */
} network;

/* Totals over images. */
typedef struct score {
    double loss;
    double correct;
} score;

/* Makes a network of zeros for batches of up to `most_rows` images. On failure, says why and
 * returns false. Call network_free() either way. */
bool network_create(network *out, int most_rows);
void network_free(network *net);

void network_randomize(network *net, uint64_t seed);

/* Classifies the `rows` images of `set` whose numbers are in `picks`. There may be none. */
score network_forward(network *net, const dataset *set, const int *picks, int rows);

/* Sets one layer's gradient to its sum over the batch. Call it for each layer, the last one first.
 * It touches no other layer's gradient. */
void network_backward(network *net, int index);

void network_update(network *net, float learning_rate);

/* On failure, says why and returns false. */
bool network_save(const network *net, const char *path);

#endif
