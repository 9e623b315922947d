/* An IDX file is a run of big-endian 32-bit words (a magic number, then each dimension) followed
 * by the items. */
#include "dataset.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "complain.h"

enum {
    /* The magic number for unsigned bytes, before the number of dimensions is added to it. */
    IDX_BYTES = 0x800,
    /* Keeps the size of a file's items within the int that gzread() returns. */
    MOST_ITEMS = INT_MAX / IMAGE_PIXELS
};

typedef struct idx_file {
    gzFile stream;
    char path[FILENAME_MAX];
} idx_file;

/* Asks for up to `room` bytes, and expects to get exactly `size`. */
static bool read_bytes(idx_file *file, uint8_t *bytes, int size, int room)
{
    int got = gzread(file->stream, bytes, (unsigned)room);
    int code;
    const char *path_and_reason = gzerror(file->stream, &code);

    if (code != Z_OK)
        return complain("cannot read %s\n", path_and_reason);
    if (got < size)
        return complain("%s is cut short\n", file->path);
    if (got > size)
        return complain("%s is longer than its header says\n", file->path);
    return true;
}

static bool read_word(idx_file *file, uint32_t *word)
{
    uint8_t bytes[4];

    if (!read_bytes(file, bytes, sizeof bytes, sizeof bytes))
        return false;
    *word = 0;
    for (size_t i = 0; i < sizeof bytes; i++)
        *word = *word << 8 | bytes[i];
    return true;
}

static bool read_header(idx_file *file, int dimensions, int *count, int *item_size)
{
    uint32_t word;

    if (!read_word(file, &word))
        return false;
    if (word != (uint32_t)(IDX_BYTES + dimensions))
        return complain("%s is not a %d-dimensional IDX file of bytes\n", file->path, dimensions);

    if (!read_word(file, &word))
        return false;
    if (word < 1 || word > MOST_ITEMS)
        return complain("%s claims %" PRIu32 " items; expected 1 to %d\n", file->path, word,
                        MOST_ITEMS);
    *count = (int)word;

    *item_size = 1;
    for (int dimension = 1; dimension < dimensions; dimension++) {
        if (!read_word(file, &word))
            return false;
        if (word != IMAGE_SIDE)
            return complain("%s has images with a side of %" PRIu32 " pixels; expected %d\n",
                            file->path, word, IMAGE_SIDE);
        *item_size *= IMAGE_SIDE;
    }
    return true;
}

static bool read_items(idx_file *file, int dimensions, uint8_t **items, int *count)
{
    int item_size;

    if (!read_header(file, dimensions, count, &item_size))
        return false;

    /* Asking for a byte too many takes zlib to the end of the file, where the checksum is. */
    int size = *count * item_size;
    *items = malloc((size_t)size + 1);
    if (!*items)
        return complain("out of memory for %s\n", file->path);
    return read_bytes(file, *items, size, size + 1);
}

static bool load_file(const char *folder, const char *part, const char *kind, int dimensions,
                      uint8_t **items, int *count)
{
    idx_file file;
    int length = snprintf(file.path, sizeof file.path, "%s/%s-%s-idx%d-ubyte.gz", folder, part,
                          kind, dimensions);

    if (length < 0 || (size_t)length >= sizeof file.path)
        return complain("the path given to --data is too long\n");
    file.stream = gzopen(file.path, "rb");
    if (!file.stream)
        return complain("cannot open %s: %s; install Debian's dataset-fashion-mnist, or give "
                        "the data's folder to --data\n",
                        file.path, strerror(errno));

    bool ok = read_items(&file, dimensions, items, count);
    if (gzclose(file.stream) != Z_OK && ok)
        return complain("cannot close %s\n", file.path);
    return ok;
}

bool dataset_load(dataset *out, const char *folder, const char *part)
{
    int labels;

    *out = (dataset){0};
    if (!load_file(folder, part, "images", 3, &out->pixels, &out->count) ||
        !load_file(folder, part, "labels", 1, &out->labels, &labels))
        return false;
    if (labels != out->count)
        return complain("%s has %d %s images but %d labels\n", folder, out->count, part, labels);
    for (int i = 0; i < labels; i++) {
        if (out->labels[i] >= CLASSES)
            return complain("%s gives %s image %d the label %d; expected 0 to %d\n", folder, part,
                            i, out->labels[i], CLASSES - 1);
    }
    return true;
}

void dataset_free(dataset *set)
{
    free(set->pixels);
    free(set->labels);
}
