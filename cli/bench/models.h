/* The names and shapes of well-known networks' gradients. It needs only the C library. */
#ifndef CLI_BENCH_MODELS_H
#define CLI_BENCH_MODELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MODEL_MAX_DIMENSIONS = 4
};

typedef struct model_tensor {
    char name[80];
    int64_t shape[MODEL_MAX_DIMENSIONS];
    int dimensions;
    int64_t count;
} model_tensor;

typedef struct model {
    /* These run from input to output, and a backward pass yields them in reverse. */
    model_tensor *tensors;
    size_t tensor_count;
    int64_t element_count;
} model;

/* Returns the models' names from index 0 up, and then NULL. */
const char *model_name(size_t index);

/* Returns false for an unknown name or if memory ran out, and then there is nothing to free. */
bool model_build(const char *name, model *out);
void model_free(model *network);

#endif
