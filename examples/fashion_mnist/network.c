#include "network.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"
#include "random.h"

#define MOMENTUM 0.9f
/* Far too slow to move a weight, and far above the subnormal numbers, which are slow to multiply
 * and which a velocity decays into once its unit stops firing. */
#define LEAST_VELOCITY 1e-20f

static const size_t widths[LAYERS + 1] = {IMAGE_PIXELS, 128, 64, CLASSES};
static const char *const names[LAYERS] = {"hidden_1", "hidden_2", "output"};

static bool allocate(float **out, size_t rows, size_t columns)
{
    *out = calloc(rows, columns * sizeof(float));
    return *out || complain("out of memory for the network\n");
}

bool network_create(network *out, int most_rows)
{
    *out = (network){0};
    for (int index = 0; index < LAYERS; index++) {
        layer *self = &out->layers[index];

        self->name = names[index];
        self->inputs = widths[index];
        self->outputs = widths[index + 1];
        self->count = (self->inputs + 1) * self->outputs;
        if (!allocate(&self->parameters, 1, self->count) ||
            !allocate(&self->gradient, 1, self->count) ||
            !allocate(&self->velocity, 1, self->count) ||
            !allocate(&self->values, (size_t)most_rows, self->outputs) ||
            !allocate(&self->errors, (size_t)most_rows, self->outputs))
            return false;
    }
    return allocate(&out->pixels, (size_t)most_rows, IMAGE_PIXELS);
}

void network_free(network *net)
{
    for (layer *self = net->layers; self < net->layers + LAYERS; self++) {
        free(self->parameters);
        free(self->gradient);
        free(self->velocity);
        free(self->values);
        free(self->errors);
    }
    free(net->pixels);
}

void network_randomize(network *net, uint64_t seed)
{
    for (layer *self = net->layers; self < net->layers + LAYERS; self++) {
        /* He's scale, which keeps the signal's variance level from one ReLU layer to the next. */
        float scale = sqrtf(6.0f / (float)self->inputs);

        for (size_t i = 0; i < self->inputs * self->outputs; i++)
            self->parameters[i] = scale * random_signed(&seed);
    }
}

/* Nearly all the time goes here. Unlike a dot product, it vectorises without -ffast-math. */
static void add_scaled(float *restrict sum, float scale, const float *restrict term, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += scale * term[i];
}

static float dot(const float *left, const float *right, size_t count)
{
    float sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += left[i] * right[i];
    return sum;
}

static const float *input_of(const network *net, int index, size_t row)
{
    const float *batch = index == 0 ? net->pixels : net->layers[index - 1].values;

    return batch + row * net->layers[index].inputs;
}

static void forward_row(network *net, int index, size_t row)
{
    const layer *self = &net->layers[index];
    const float *input = input_of(net, index, row);
    const float *biases = self->parameters + self->inputs * self->outputs;
    float *output = self->values + row * self->outputs;

    memcpy(output, biases, self->outputs * sizeof(float));
    for (size_t i = 0; i < self->inputs; i++) {
        /* About half of the pixels, and of the ReLU outputs, are zero. */
        if (input[i] != 0)
            add_scaled(output, input[i], self->parameters + i * self->outputs, self->outputs);
    }
    if (index < LAYERS - 1) {
        for (size_t i = 0; i < self->outputs; i++)
            output[i] = output[i] > 0 ? output[i] : 0;
    }
}

/* Adds one image's cross-entropy to the total, and starts its backward pass in `errors`. */
static void score_row(const float *logits, int label, float *errors, score *total)
{
    int best = 0;
    float sum = 0;

    for (int i = 1; i < CLASSES; i++) {
        if (logits[i] > logits[best])
            best = i;
    }
    /* Shifted by the largest logit, so that expf() cannot overflow. */
    for (int i = 0; i < CLASSES; i++) {
        errors[i] = expf(logits[i] - logits[best]);
        sum += errors[i];
    }
    for (int i = 0; i < CLASSES; i++)
        errors[i] /= sum;
    errors[label] -= 1;

    total->loss += logf(sum) + (logits[best] - logits[label]);
    total->correct += best == label;
}

score network_forward(network *net, const dataset *set, const int *picks, int rows)
{
    const layer *last = &net->layers[LAYERS - 1];
    score total = {0};

    net->rows = (size_t)rows;
    for (size_t row = 0; row < net->rows; row++) {
        const uint8_t *image = set->pixels + (size_t)picks[row] * IMAGE_PIXELS;

        for (size_t i = 0; i < IMAGE_PIXELS; i++)
            net->pixels[row * IMAGE_PIXELS + i] = (float)image[i] / UINT8_MAX;
        for (int index = 0; index < LAYERS; index++)
            forward_row(net, index, row);
        score_row(last->values + row * CLASSES, set->labels[picks[row]],
                  last->errors + row * CLASSES, &total);
    }
    return total;
}

/* Brings one image's errors back from the layer above, through this layer's ReLU. */
static void pull_errors(const layer *self, const layer *above, size_t row)
{
    const float *values = self->values + row * self->outputs;
    const float *incoming = above->errors + row * above->outputs;
    float *errors = self->errors + row * self->outputs;

    for (size_t i = 0; i < self->outputs; i++) {
        const float *weights = above->parameters + i * above->outputs;

        errors[i] = values[i] > 0 ? dot(weights, incoming, above->outputs) : 0;
    }
}

void network_backward(network *net, int index)
{
    const layer *self = &net->layers[index];
    float *bias_gradient = self->gradient + self->inputs * self->outputs;

    memset(self->gradient, 0, self->count * sizeof(float));
    for (size_t row = 0; row < net->rows; row++) {
        const float *input = input_of(net, index, row);
        const float *errors = self->errors + row * self->outputs;

        if (index < LAYERS - 1)
            pull_errors(self, &net->layers[index + 1], row);
        for (size_t i = 0; i < self->inputs; i++) {
            if (input[i] != 0)
                add_scaled(self->gradient + i * self->outputs, input[i], errors, self->outputs);
        }
        add_scaled(bias_gradient, 1, errors, self->outputs);
    }
}

void network_update(network *net, float learning_rate)
{
    for (layer *self = net->layers; self < net->layers + LAYERS; self++) {
        for (size_t i = 0; i < self->count; i++) {
            float velocity = MOMENTUM * self->velocity[i] + self->gradient[i];

            self->velocity[i] = fabsf(velocity) < LEAST_VELOCITY ? 0 : velocity;
        }
        add_scaled(self->parameters, -learning_rate, self->velocity, self->count);
    }
}

bool network_save(const network *net, const char *path)
{
    FILE *file = fopen(path, "wb");
    bool ok = file != NULL;

    for (const layer *self = net->layers; ok && self < net->layers + LAYERS; self++)
        ok = fwrite(self->parameters, sizeof(float), self->count, file) == self->count;
    if (file && fclose(file) != 0)
        ok = false;
    return ok || complain("cannot write %s: %s\n", path, strerror(errno));
}
