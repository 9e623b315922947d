#include "models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A model is described twice: once without `tensors`, to count them, and once to fill them in. */
typedef struct builder {
    model *network;
    char scope[40];
} builder;

/* The extents end at the first zero. */
typedef struct shape {
    int64_t extents[MODEL_MAX_DIMENSIONS];
} shape;

#define SHAPE(...) ((shape){{__VA_ARGS__}})

static void add(builder *out, const char *layer, const char *kind, shape form)
{
    model_tensor tensor = {.count = 1};

    snprintf(tensor.name, sizeof tensor.name, "%s%s.%s", out->scope, layer, kind);
    for (int i = 0; i < MODEL_MAX_DIMENSIONS && form.extents[i] > 0; i++) {
        tensor.shape[tensor.dimensions++] = form.extents[i];
        tensor.count *= form.extents[i];
    }
    if (out->network->tensors)
        out->network->tensors[out->network->tensor_count] = tensor;
    out->network->tensor_count++;
    out->network->element_count += tensor.count;
}

static void add_dense(builder *out, const char *layer, int inputs, int outputs)
{
    add(out, layer, "weight", SHAPE(outputs, inputs));
    add(out, layer, "bias", SHAPE(outputs));
}

static void add_norm(builder *out, const char *layer, int width)
{
    add(out, layer, "scale", SHAPE(width));
    add(out, layer, "shift", SHAPE(width));
}

static void add_normed_convolution(builder *out, const char *layer, int inputs, int outputs,
                                   int side)
{
    add(out, layer, "weight", SHAPE(outputs, inputs, side, side));
    add_norm(out, layer, outputs);
}

static void describe_resnet50(builder *out)
{
    static const int blocks_in_stage[] = {3, 4, 6, 3};
    const int expansion = 4;
    const int classes = 1000;
    int channels = 64;

    add_normed_convolution(out, "stem", 3, channels, 7);
    for (int stage = 0, width = 64; stage < 4; stage++, width *= 2) {
        for (int block = 0; block < blocks_in_stage[stage]; block++) {
            snprintf(out->scope, sizeof out->scope, "stage%d.block%d.", stage, block);
            add_normed_convolution(out, "narrow", channels, width, 1);
            add_normed_convolution(out, "spatial", width, width, 3);
            add_normed_convolution(out, "widen", width, width * expansion, 1);
            if (block == 0)
                add_normed_convolution(out, "shortcut", channels, width * expansion, 1);
            channels = width * expansion;
        }
    }
    out->scope[0] = '\0';
    add_dense(out, "classifier", channels, classes);
}

static void describe_bert(builder *out)
{
    const int vocabulary = 30522;
    const int positions = 512;
    const int segments = 2;
    const int layers = 12;
    const int width = 768;

    add(out, "embeddings", "words", SHAPE(vocabulary, width));
    add(out, "embeddings", "positions", SHAPE(positions, width));
    add(out, "embeddings", "segments", SHAPE(segments, width));
    add_norm(out, "embeddings", width);
    for (int layer = 0; layer < layers; layer++) {
        snprintf(out->scope, sizeof out->scope, "layer%d.", layer);
        add_dense(out, "attention.query", width, width);
        add_dense(out, "attention.key", width, width);
        add_dense(out, "attention.value", width, width);
        add_dense(out, "attention.output", width, width);
        add_norm(out, "attention", width);
        add_dense(out, "feedforward.widen", width, 4 * width);
        add_dense(out, "feedforward.narrow", 4 * width, width);
        add_norm(out, "feedforward", width);
    }
    out->scope[0] = '\0';
    add_dense(out, "pooler", width, width);
}

static void describe_autoencoder(builder *out)
{
    for (int layer = 0; layer < 21; layer++) {
        snprintf(out->scope, sizeof out->scope, "layer%d.", layer);
        add_dense(out, "dense", 500, 500);
    }
}

static void describe_small(builder *out)
{
    for (int layer = 0; layer < 1000; layer++) {
        snprintf(out->scope, sizeof out->scope, "layer%d.", layer);
        add(out, "dense", "bias", SHAPE(256));
    }
}

static const struct model_entry {
    const char *name;
    void (*describe)(builder *out);
} known_models[] = {
    {"resnet50", describe_resnet50},
    {"bert", describe_bert},
    {"autoencoder", describe_autoencoder},
    {"small", describe_small},
};

const char *model_name(size_t index)
{
    return index < sizeof known_models / sizeof known_models[0] ? known_models[index].name : NULL;
}

static bool build(const struct model_entry *entry, model *out)
{
    model counted = {0};

    entry->describe(&(builder){.network = &counted});
    out->tensors = calloc(counted.tensor_count, sizeof *out->tensors);
    if (!out->tensors)
        return false;
    entry->describe(&(builder){.network = out});
    return true;
}

bool model_build(const char *name, model *out)
{
    *out = (model){0};
    for (size_t i = 0; model_name(i); i++)
        if (strcmp(name, known_models[i].name) == 0)
            return build(&known_models[i], out);
    return false;
}

void model_free(model *network)
{
    free(network->tensors);
    *network = (model){0};
}
