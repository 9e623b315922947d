/* Fashion-MNIST: grey pictures of ten kinds of clothing, published by Zalando Research under the
 * MIT licence. Debian packages it as dataset-fashion-mnist. */
#ifndef DATASET_H
#define DATASET_H

#include <stdbool.h>
#include <stdint.h>

enum {
    IMAGE_SIDE = 28,
    IMAGE_PIXELS = IMAGE_SIDE * IMAGE_SIDE,
    CLASSES = 10
};

typedef struct dataset {
    int count;
    uint8_t *pixels; /* [count][IMAGE_PIXELS] */
    uint8_t *labels; /* [count], each below CLASSES */
} dataset;

/* Reads the part called "train" or "t10k". On failure, says why and returns false. Call
 * dataset_free() either way. */
bool dataset_load(dataset *out, const char *folder, const char *part);

void dataset_free(dataset *set);

#endif
